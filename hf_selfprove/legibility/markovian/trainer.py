"""A warm-up, the RL, and the comparison of the thoughts before and after it."""

from dataclasses import replace
from typing import Any

from transformers import PreTrainedModel

from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.configs import MarkovianConfig
from hf_selfprove.legibility.markovian.measures import Thoughts, tables
from hf_selfprove.legibility.markovian.policy import OPTIMIZERS, validate_thoughts
from hf_selfprove.legibility.markovian.predictor import think
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.staged import StagedTrainer

_EXAMPLES = 3


def _thinking(problem: Problem) -> tuple[str, str, str]:
    return "think", problem.question, problem.working or problem.answer


def _predicting(problem: Problem) -> tuple[str, str, str]:
    return "predict", problem.working or problem.answer, problem.answer


class MarkovianTrainer(StagedTrainer):
    """RL for chains of thought from which the answer can be predicted without the question. The model proves nothing.

    `train` also measures the accuracy, the fragility and the transfer of the thoughts, and keeps them in `findings`.

    Args:
        model: A folder, a Hub id or a model to go on from. Without one, a small new model is built as `args` says.
        args: A `MarkovianConfig`.
        train_dataset: Rows with a question and an answer: a dataset, a list, or the name of a file, a folder or a Hub
            dataset. A hash of the question holds out 5% each for validation and test. By default the problems are sums.
        eval_dataset: Such rows to validate on, in place of the validation split. Their questions are not trained on.
        processing_class: The model's tokenizer. By default it is loaded from where the model was.
        peft_config: A `LoraConfig`, to train an adapter.
        callbacks: As for any `Trainer`. They follow the RL, and not the warm-ups.

    >>> sums = {"terms": 3, "validation_samples": 4, "max_completion_length": 8}
    >>> trainer = MarkovianTrainer(args=MarkovianConfig("out", max_steps=1, warm_up={"max_steps": 1}, **sums))
    >>> trainer.train().global_step
    1
    >>> "eval_accuracy" in trainer.evaluate()
    True
    >>> trainer.save_model()
    """

    method, config_type = "markovian", MarkovianConfig
    second_name, training_parts = "reader", ("train",)

    def train_stages(self) -> str:
        self.warm_start = frozen = self.warmed_up("warm-up", self.start, "train", _thinking, _predicting)
        reader = self.second and self.warmed_up("reader-warm-up", self.second, "train", _predicting)
        trained = self.train_stage(
            "rl", OPTIMIZERS[self.args.optimizer], frozen, self.config, roles=["think"], frozen=frozen
        )
        before = self._thoughts("Before RL", frozen, frozen)
        after = self._thoughts("After RL", trained, trained if self.args.predictor == "trained" else frozen)
        self.findings.tables = tables(before, after, reader, self.args.temperature)
        self.findings.examples = [
            {"Question": x.question, "Answer": x.answer, **{each.name: each.sampled[at] for each in (before, after)}}
            for at, x in enumerate(self.held_out[:_EXAMPLES])
        ]
        self.save_findings()
        return "rl"

    def _thoughts(self, name: str, writer: PromptedModel, predictor: PromptedModel) -> Thoughts:
        questions, most = [problem.question for problem in self.held_out], self.args.max_completion_length
        greedy, sampled = (think(writer, questions, most, temperature) for temperature in (0.0, self.args.temperature))
        return Thoughts(name, self.held_out, greedy, sampled, predictor)

    def validate(self, model: PreTrainedModel, eval_dataset: Any = None) -> dict[str, float]:
        writer = replace(self.start, model=model)
        return validate_thoughts(writer, self.warm_start, self.validation_of(eval_dataset), self.args)
