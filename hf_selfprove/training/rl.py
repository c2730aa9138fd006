"""RL for a prover: rollouts against the live verifier, with its verdict as the reward."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerBase, TrainerCallback
from trl import GRPOTrainer

from hf_selfprove.data.datasets import LazyDataset
from hf_selfprove.data.rows import IndexedRows, Rows, rollout_rows
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.reward import RewardSystem, discard, name_of
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import Source
from hf_selfprove.training.configs import RLVFConfig, VerifierGRPOConfig, VerifierPPOConfig
from hf_selfprove.training.extra_rewards import RewardFunc, checked_functions, scores_of
from hf_selfprove.training.generating import generating
from hf_selfprove.training.policy import Batch, PolicyHooks
from hf_selfprove.training.ppo import ValueHead
from hf_selfprove.training.prover_trainer import ProverTrainer
from hf_selfprove.training.rewards import judge_completions, rollout_tokens
from hf_selfprove.training.task import Data, Model, Task, resolve
from hf_selfprove.training.verdicts import Verdict, VerdictMonitor

logger = logging.getLogger(__name__)

_PATIENCE = 256  # rollouts without an acceptance before the warning


class VerifierGRPOTrainer(ProverTrainer, PolicyHooks, GRPOTrainer):
    """GRPO with a reward of 1 where the verifier accepts, and 0 where it rejects, or a `RewardSystem`'s score.

    A rollout on which the verifier fails has no reward and is left out. A run of such faults stops the training.

    Args:
        model: A prover, or with `system` any chat model: a folder, a Hub id or a model. It must be accepted at times.
        system: What to prove: a name, a Python file, a class or an object. By default that of the prover.
        args: A `VerifierGRPOConfig`.
        train_dataset: Inputs, as a dataset, a list, or the name of a file, a folder or a Hub dataset. Those that the
            split's hash holds out are left out. By default the system's samplers give them.
        eval_dataset: Inputs to validate on. By default they are drawn from the validation split.
        processing_class: The model's tokenizer. By default it is loaded from where the model was.
        peft_config: A `LoraConfig`, to train an adapter.
        callbacks: As for any `Trainer`, whose other arguments are passed on too.
        reward_funcs: Further reward functions with TRL's signature, such as a length penalty. They are added to the
            reward, and never make a reply count as verified. `reward_weights` has the system's weight first.

    >>> args = VerifierGRPOConfig("rl", max_steps=1, eval_strategy="no")
    >>> VerifierGRPOTrainer("builtin:gcd", args=args).train().global_step
    1
    """

    method = "grpo"
    config_type: ClassVar[type] = VerifierGRPOConfig
    learning_rates = 1e-4, 1e-6

    def __init__(
        self,
        model: Model | None = None,
        system: Source | None = None,
        args: Any = None,
        train_dataset: Data | None = None,
        eval_dataset: Data | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        peft_config: Any = None,
        callbacks: list[TrainerCallback] | None = None,
        reward_funcs: RewardFunc | Sequence[RewardFunc] | None = None,
        **kwargs: Any,
    ) -> None:
        if "rollout_func" in kwargs:
            raise SelfProveError("This trainer makes its own rollouts, so leave out `rollout_func=`.")
        task = resolve(self.method, model, system, self.checked(args), train_dataset, processing_class, peft_config)
        self._extra_funcs = checked_functions(reward_funcs, task.args.reward_weights)
        self._weights = task.args.reward_weights or [1.0] * (1 + len(self._extra_funcs))
        task = replace(task, args=replace(task.args, reward_weights=None)) if task.args.reward_weights else task
        if self._extra_funcs:
            task = replace(task, recipe=task.recipe.with_settings(reward_funcs=list(map(name_of, self._extra_funcs))))
        kwargs |= {"train_dataset": self.dataset(task), "callbacks": callbacks}
        self.dialogues: list[Dialogue] = []
        """This process's latest rollouts."""
        self._monitor = VerdictMonitor()
        # Counts rollouts until one is accepted or the warning is given. Further rewards may teach without any.
        self._unaccepted: int | None = None if self._extra_funcs else 0
        is_as_saved = isinstance(task.model, str) and not task.args.model_init_kwargs
        super().__init__(task, eval_dataset, self._extra_funcs, is_as_saved=is_as_saved, **kwargs)

    @staticmethod
    def dataset(task: Task) -> Dataset:
        """The prompts. Refuses a task that cannot be learned this way."""
        args = task.args
        if args.use_vllm and task.codec.system.rounds > 1:
            raise SelfProveError(
                f"TRL's vLLM generation gives finished completions, so the challenges of {task.metadata.system!r} "
                "could not be put to the model. Leave out `use_vllm=`."
            )
        rows: Rows
        if task.train_dataset:
            rows = task.train_dataset.prompts(task.codec, args.samples, args.seed)
            length = args.prompts_per_run if args.max_steps > 0 else len(rows.rows)
        else:
            rows = IndexedRows(task.inputs("train", args.seed), partial(rollout_rows, task.codec))
            length = args.samples or args.prompts_per_run
        if length < args.prompts_per_batch:
            raise SelfProveError(
                f"One batch of rollouts takes {args.prompts_per_batch} inputs. Raise `samples=` to that or more."
            )
        return LazyDataset(rows, length)

    def roll_out(self) -> dict[str, Any]:
        system, inputs = self._judge(), [row["message"] for row in self.rows]
        with generating(self) as model:
            prover = self.prover(model, self.args.temperature, self.args.max_completion_length)
            self.dialogues = driver.run(system, prover, inputs, self.rollout_keys(), seeded_coins=True)
        chats = [dialogue.deciding.conversation for dialogue in self.dialogues]
        steps = {
            tuple(chat.ids): {len(chat.prompt_ids) + place: step for place, step in chat.grammar_steps}
            for chat in chats
            if chat.grammar_steps
        }
        self.grammar_steps = steps if any(gather_object([bool(steps)])) else None  # all processes score alike
        tokens = rollout_tokens(self.dialogues)
        self.rewards = self._total_rewards(tokens["completion_ids"])
        return tokens

    def _judge(self) -> ProofSystem:
        system = self.task.codec.system
        if isinstance(system, RewardSystem):
            return system.in_training(trainer_state=self.state, log_metric=self.log_mean)
        return system

    def reward(self, completion_ids: list[list[int]], **columns: Any) -> list[float | None]:
        """Logs the verdicts and returns them as rewards. Only vLLM's completions have not been judged yet."""
        if self.args.use_vllm:
            codec = replace(self.task.codec, system=self._judge())
            self.dialogues = judge_completions(codec, columns["message"], completion_ids)
            self.rewards = self._total_rewards(completion_ids)
        verdicts = gather_object(list(map(Verdict.of, self.dialogues)))  # so that all processes stop together
        self._monitor.observe(verdicts, columns["log_metric"])
        self._warn_if_none_accepted([None if verdict.reward else verdict.kind for verdict in verdicts])
        return super().reward(completion_ids)

    def system_reward(self, dialogue: Dialogue) -> float | None:
        return dialogue.reward

    def _total_rewards(self, completion_ids: list[list[int]]) -> torch.Tensor:
        """A rollout with no verdict has no reward, whatever the further functions give it."""
        own = [torch.nan if reward is None else reward for reward in map(self.system_reward, self.dialogues)]
        total = self._weights[0] * torch.tensor(own, device=self.accelerator.device)
        for function, weight in zip(self._extra_funcs, self._weights[1:], strict=True):
            rows = [row["columns"] for row in self.rows]
            texts = self.processing_class.batch_decode(completion_ids, skip_special_tokens=True)
            hooks = {"trainer_state": self.state, "log_metric": self.log_mean, "log_extra": discard}
            scores = total.new_tensor(scores_of(function, rows, texts, completion_ids, **hooks))
            self.log_mean(f"rewards/{name_of(function)}/mean", self.accelerator.gather(scores).mean().item())
            total += weight * scores
        return total

    def _warn_if_none_accepted(self, reasons: list[str | None]) -> None:
        if self._unaccepted is not None:
            self._unaccepted = None if None in reasons else self._unaccepted + len(reasons)
        last_step = self.state.global_step + 1 >= self.state.max_steps
        if self._unaccepted and (self._unaccepted >= _PATIENCE or last_step):
            with tqdm.external_write_mode(sys.stderr):
                logger.warning(
                    "The verifier has accepted none of %d rollouts (most often: %s), so there is nothing to learn "
                    "from. Train the start model longer on transcripts, or on smaller inputs, until it shows some "
                    "verifiability at temperature 1.",
                    self._unaccepted,
                    Counter(reasons).most_common(1)[0][0],
                )
            self._unaccepted = None


class RLVFTrainer(VerifierGRPOTrainer):
    """RL from verifier feedback, as Amit et al. define it: REINFORCE on the 0/1 verdict, with no baseline and no KL.

    It takes the arguments of `VerifierGRPOTrainer`, with an `RLVFConfig`.

    >>> RLVFTrainer("builtin:gcd", args=RLVFConfig("rl", max_steps=1, eval_strategy="no")).train().global_step
    1
    """

    method, config_type = "rlvf", RLVFConfig

    def system_reward(self, dialogue: Dialogue) -> float | None:
        """The verdict, even where there is a score: RLVF raises the rate of acceptance."""
        return None if dialogue.fault else float(dialogue.accepted)

    def advantages(self, batch: Batch, rewards: torch.Tensor) -> Batch:
        rewards, runs = rewards.nan_to_num(0.0), self.task.codec.system.runs
        if runs == 1:
            return {"advantages": rewards}
        # The verifier repeats its challenges `runs` times on one claim, and only one repetition is trained on. All have
        # the same distribution, so counting its replies `runs` times, and the claim once, stands in for the others.
        claim_lengths = rewards.new_tensor([len(each.conversation.turn_ids[0]) for each in self.dialogues])
        is_reply = torch.arange(batch["completion_mask"].shape[1], device=rewards.device) >= claim_lengths[:, None]
        return {"advantages": rewards[:, None] * torch.where(is_reply, runs, 1)}


class VerifierPPOTrainer(ValueHead, VerifierGRPOTrainer):
    """PPO on the verifier's reward, with a value head that is saved in a file of its own.

    It takes the arguments of `VerifierGRPOTrainer`, with a `VerifierPPOConfig`.

    >>> args = VerifierPPOConfig("rl", max_steps=1, eval_strategy="no")
    >>> VerifierPPOTrainer("builtin:gcd", args=args).train().global_step
    1
    """

    method, config_type = "ppo", VerifierPPOConfig
