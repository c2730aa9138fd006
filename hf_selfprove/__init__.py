"""Self-proving models: answers that a small exact verifier has checked.

>>> import hf_selfprove
>>> hf_selfprove.verify("gcd", {"input": {"a": 212, "b": 159}, "answer": 53, "proof": {"u": 1, "v": -1}})["verified"]
True
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hf_selfprove.errors import SelfProveError

if TYPE_CHECKING:
    from hf_selfprove.data.claims import verify
    from hf_selfprove.data.datasets import make_dataset
    from hf_selfprove.proofs.annotation import Annotation
    from hf_selfprove.proofs.messages import Challenge, Claim, Message, Reject
    from hf_selfprove.proofs.system import ProofSystem, RepeatedSystem
    from hf_selfprove.proving.loading import load
    from hf_selfprove.proving.pipeline import SelfProvingPipeline
    from hf_selfprove.training.rewards import verifier_reward, verifier_rollout

__all__ = [
    "Annotation",
    "Challenge",
    "Claim",
    "Message",
    "ProofSystem",
    "Reject",
    "RepeatedSystem",
    "SelfProveError",
    "SelfProvingPipeline",
    "load",
    "make_dataset",
    "verifier_reward",
    "verifier_rollout",
    "verify",
]

# Imported on first use, so that verifying never waits for torch.
_HOMES = {
    "Annotation": "proofs.annotation",
    **dict.fromkeys(["Challenge", "Claim", "Message", "Reject"], "proofs.messages"),
    **dict.fromkeys(["ProofSystem", "RepeatedSystem"], "proofs.system"),
    "SelfProvingPipeline": "proving.pipeline",
    "load": "proving.loading",
    "make_dataset": "data.datasets",
    "verifier_reward": "training.rewards",
    "verifier_rollout": "training.rewards",
    "verify": "data.claims",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
