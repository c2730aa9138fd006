"""Self-proving models: answers that a small exact verifier has checked.

>>> import hf_selfprove
>>> hf_selfprove.verify("gcd", {"input": {"a": 212, "b": 159}, "answer": 53, "proof": {"u": 1, "v": -1}})["verified"]
True
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hf_selfprove.errors import SelfProveError as SelfProveError

if TYPE_CHECKING:
    from hf_selfprove.checking.run import check as check
    from hf_selfprove.data.claims import verify as verify
    from hf_selfprove.data.datasets import make_dataset as make_dataset
    from hf_selfprove.demo.page import make_demo as make_demo
    from hf_selfprove.evaluation.models import evaluate as evaluate
    from hf_selfprove.legibility.checkability.trainer import CheckabilityTrainer as CheckabilityTrainer
    from hf_selfprove.legibility.configs import CheckabilityConfig as CheckabilityConfig
    from hf_selfprove.legibility.configs import MarkovianConfig as MarkovianConfig
    from hf_selfprove.legibility.markovian.trainer import MarkovianTrainer as MarkovianTrainer
    from hf_selfprove.proofs.annotation import Annotation as Annotation
    from hf_selfprove.proofs.messages import Challenge as Challenge
    from hf_selfprove.proofs.messages import Claim as Claim
    from hf_selfprove.proofs.messages import Message as Message
    from hf_selfprove.proofs.messages import Reject as Reject
    from hf_selfprove.proofs.private import Private as Private
    from hf_selfprove.proofs.reward import RewardSystem as RewardSystem
    from hf_selfprove.proofs.system import ProofSystem as ProofSystem
    from hf_selfprove.proofs.system import RepeatedSystem as RepeatedSystem
    from hf_selfprove.proving.loading import load as load
    from hf_selfprove.proving.pipeline import SelfProvingPipeline as SelfProvingPipeline
    from hf_selfprove.publishing.audits import audit as audit
    from hf_selfprove.running import train as train
    from hf_selfprove.training.configs import RLVFConfig as RLVFConfig
    from hf_selfprove.training.configs import TranscriptConfig as TranscriptConfig
    from hf_selfprove.training.configs import VerifierGRPOConfig as VerifierGRPOConfig
    from hf_selfprove.training.configs import VerifierPPOConfig as VerifierPPOConfig
    from hf_selfprove.training.rewards import verifier_reward as verifier_reward
    from hf_selfprove.training.rewards import verifier_rollout as verifier_rollout
    from hf_selfprove.training.rl import RLVFTrainer as RLVFTrainer
    from hf_selfprove.training.rl import VerifierGRPOTrainer as VerifierGRPOTrainer
    from hf_selfprove.training.rl import VerifierPPOTrainer as VerifierPPOTrainer
    from hf_selfprove.training.sft import TranscriptTrainer as TranscriptTrainer

# Imported on first use, so that verifying never waits for torch.
_NAMES = {
    "checking.run": ["check"],
    "data.claims": ["verify"],
    "data.datasets": ["make_dataset"],
    "demo.page": ["make_demo"],
    "evaluation.models": ["evaluate"],
    "legibility.checkability.trainer": ["CheckabilityTrainer"],
    "legibility.configs": ["CheckabilityConfig", "MarkovianConfig"],
    "legibility.markovian.trainer": ["MarkovianTrainer"],
    "proofs.annotation": ["Annotation"],
    "proofs.messages": ["Challenge", "Claim", "Message", "Reject"],
    "proofs.private": ["Private"],
    "proofs.reward": ["RewardSystem"],
    "proofs.system": ["ProofSystem", "RepeatedSystem"],
    "proving.loading": ["load"],
    "proving.pipeline": ["SelfProvingPipeline"],
    "publishing.audits": ["audit"],
    "running": ["train"],
    "training.configs": ["RLVFConfig", "TranscriptConfig", "VerifierGRPOConfig", "VerifierPPOConfig"],
    "training.rewards": ["verifier_reward", "verifier_rollout"],
    "training.rl": ["RLVFTrainer", "VerifierGRPOTrainer", "VerifierPPOTrainer"],
    "training.sft": ["TranscriptTrainer"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted([*_HOMES, "SelfProveError"])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
