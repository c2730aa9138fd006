"""RL for a prover: rollouts against the live verifier, its verdict as the reward, and their logs."""

import logging
import sys
from collections import Counter
from functools import partial
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from tqdm.auto import tqdm
from transformers import PreTrainedModel
from trl import GRPOTrainer

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.brought import brought_prompts
from hf_selfprove.data.datasets import indexed_rows, lazy_dataset
from hf_selfprove.data.inputs import recipe_inputs
from hf_selfprove.data.rows import Rows, prompt_rows
from hf_selfprove.encoding.codec import TRUNCATED, Codec
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs import driver
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proving.prover import ModelProver
from hf_selfprove.training.base import ProverTrainer, Setup
from hf_selfprove.training.policy import DEFAULTS, PolicyTrainer, check_sampling, prompts_needed
from hf_selfprove.training.rewards import judge_completions, rollout_tokens

logger = logging.getLogger(__name__)

_PATIENCE = 256  # rollouts without an acceptance before the warning
_LOGGED_REASONS = 8


class RolloutTrainer(ProverTrainer, PolicyTrainer):
    @classmethod
    def defaults(cls, recipe: Recipe, codec: Codec) -> dict[str, Any]:
        return DEFAULTS | {"max_completion_length": codec.max_tokens}

    @classmethod
    def dataset(cls, setup: Setup) -> Dataset:
        args = setup.args
        if not setup.recipe.model.name_or_path:
            raise SelfProveError("RL needs a prover that is accepted at times. Name one with model.name_or_path.")
        check_sampling(args)
        if args.use_vllm and setup.codec.system.rounds > 1:
            raise SelfProveError(
                f"TRL's vLLM generation gives finished completions, so the challenges of {setup.metadata.system!r} "
                "could not be put to the model. Leave out trainer.use_vllm."
            )
        data, codec = setup.recipe.data, setup.codec
        prompts, total = prompts_needed(args)
        rows: Rows
        if data.name_or_path:
            rows = brought_prompts(data, codec.system, partial(prompt_rows, codec, setup.tokenizer.decode), args.seed)
            length = total if args.max_steps > 0 else len(rows.rows)
        else:
            source = recipe_inputs(setup.metadata, data, "train", args.seed)
            rows = indexed_rows(setup.metadata, setup.tokenizer, "prompts", source)
            length = data.samples or total
        if length < prompts:
            raise SelfProveError(f"One batch of rollouts takes {prompts} inputs. Raise data.samples to that or more.")
        return lazy_dataset(rows, length)

    def __init__(self, setup: Setup, model: PreTrainedModel, dataset: Dataset) -> None:
        self._dialogues: list[Dialogue] = []
        self._reasons: Counter[str | None] = Counter()
        self._fruitless: int | None = 0  # rollouts so far, until one is accepted or the warning is given
        super().__init__(setup, model, dataset)

    def _roll_out(self, prompts: list[str], trainer: GRPOTrainer) -> dict[str, Any]:
        codec = self.setup.codec
        inputs = [codec.system.input_type.parse(row["input"]) for row in self._rows]
        with self.generating() as model:
            prover = ModelProver(model, codec, self.temperature, max_tokens=self.max_completion_length)
            self._dialogues = driver.run(codec.system, prover, inputs, self._keys(), seeded_coins=True)
        return rollout_tokens(self._dialogues)

    def reward(self, completion_ids: list[list[int]], **columns: Any) -> list[float]:
        """The verdict and nothing else."""
        if self.rollout_func is None:
            self._dialogues = judge_completions(self.setup.codec, columns["input"], completion_ids)
        return self._rewards().tolist()

    def _rewards(self) -> torch.Tensor:
        return torch.tensor([float(d.accepted) for d in self._dialogues], device=self.accelerator.device)

    def _observe(self, advantages: torch.Tensor) -> None:
        reasons = gather_object([dialogue.reason for dialogue in self._dialogues])
        self._reasons.update(reasons)
        super()._observe(advantages)
        if self._fruitless is not None:
            self._fruitless = None if None in reasons else self._fruitless + len(reasons)
        last_step = self.state.global_step + 1 >= self.state.max_steps
        if self._fruitless and (self._fruitless >= _PATIENCE or last_step):
            with tqdm.external_write_mode(sys.stderr):
                logger.warning(
                    "The verifier has accepted none of %d rollouts (most often: %s), so there is nothing to learn "
                    "from. Train the start model longer on transcripts, or on smaller inputs, until `selfprove eval "
                    "--temperature 1` shows some verifiability.",
                    self._fruitless,
                    Counter(reasons).most_common(1)[0][0],
                )
            self._fruitless = None

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if total := self._reasons.total():
            logs["acceptance"] = self._reasons.pop(None, 0) / total
            logs["truncated"] = self._reasons[TRUNCATED] / total
            logs |= {f"rejected/{reason}": n / total for reason, n in self._reasons.most_common(_LOGGED_REASONS)}
            self._reasons.clear()
        super().log(logs, start_time)
