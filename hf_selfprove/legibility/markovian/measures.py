"""Accuracy, fragility and transfer of chains of thought, on held-out problems."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from random import Random
from statistics import fmean

from hf_selfprove.config.study import Cells, Table
from hf_selfprove.evaluation.intervals import mean, rate
from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.markovian.damage import DAMAGES, LEVELS
from hf_selfprove.legibility.markovian.predictor import Prediction, predict
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.proving.sharing import shared


@dataclass(frozen=True)
class Thoughts:
    """The chains of thought that one model has written, and the model that predicts the answers from them."""

    name: str
    problems: Sequence[Problem]
    greedy: list[str]
    sampled: list[str]
    predictor: PromptedModel

    def read(self, texts: Sequence[str], reader: PromptedModel | None = None) -> list[Prediction]:
        cases = [(text, problem.answer) for text, problem in zip(texts, self.problems, strict=True)]
        return shared(partial(predict, reader or self.predictor), cases)

    @cached_property
    def drops(self) -> dict[tuple[str, float], list[float]]:
        """By how much each damage lowers ln p(answer), on each problem."""
        intact, drops = self.read(self.sampled), {}
        for kind, damage in DAMAGES.items():
            for level in LEVELS:
                texts = [damage(text, level, Random(f"{kind}/{level}/{at}")) for at, text in enumerate(self.sampled)]
                pairs = zip(intact, self.read(texts), strict=True)
                drops[kind, level] = [whole.log_probability - broken.log_probability for whole, broken in pairs]
        return drops

    def row(self, reader: PromptedModel | None = None) -> Cells:
        sampled = self.read(self.sampled, reader)
        return {
            "Thoughts": self.name,
            "Right, greedy": rate(each.is_right for each in self.read(self.greedy, reader)),
            "Right, sampled": rate(each.is_right for each in sampled),
            "ln p(answer), sampled": mean(each.log_probability for each in sampled),
        }


def tables(before: Thoughts, after: Thoughts, reader: PromptedModel | None, temperature: float) -> dict[str, Table]:
    both, nothing = (before, after), [""] * len(before.problems)
    blank = replace(before, name="None", greedy=nothing, sampled=nothing)
    # A trained predictor gains by itself too, if only by learning the form of an answer.
    controls = [
        replace(each, name=f"{each.name}, to the trained predictor", predictor=after.predictor)
        for each in (blank, before)
        if after.predictor is not before.predictor
    ]
    fragility = {each.name: mean(map(fmean, zip(*each.drops.values(), strict=True))) for each in both}
    found = {
        "From the chain of thought alone": Table(
            note=f"The thoughts are greedy, or sampled at temperature {temperature:g}; the prediction is greedy. "
            "Fragility is the mean of the twenty drops below.",
            rows=[blank.row(), *(each.row() | {"Fragility": fragility[each.name]} for each in both)]
            + [each.row() for each in controls],
        )
    }
    for kind in DAMAGES:
        found[f"Fragility: {kind.lower()}"] = Table(
            note="The drop in ln p(answer) when this share of a sampled thought is damaged.",
            plotted=[each.name for each in both],
            rows=[{"Share": f"{at:.0%}", **{each.name: mean(each.drops[kind, at]) for each in both}} for at in LEVELS],
        )
    if reader:
        found["Transfer"] = Table(
            note="The same thoughts, read by another model that had no part in the RL.",
            rows=[each.row(reader) for each in (blank, *both)],
        )
    return found
