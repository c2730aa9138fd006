"""A warm-up, the RL, and the comparison of the thoughts before and after it."""

from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.markovian.measures import Thoughts, tables
from hf_selfprove.legibility.markovian.predictor import think
from hf_selfprove.legibility.markovian.trainer import OPTIMIZERS
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.recipe import MarkovianRecipe
from hf_selfprove.legibility.study import Study
from hf_selfprove.legibility.trainers import WarmUpTrainer, warmed

_EXAMPLES = 3


def _thinking(problem: Problem) -> tuple[str, str, str]:
    return "think", problem.question, problem.working or problem.answer


def _predicting(problem: Problem) -> tuple[str, str, str]:
    return "predict", problem.working or problem.answer, problem.answer


class Markovian:
    def __init__(self, recipe: MarkovianRecipe, study: Study) -> None:
        """Checks all that it can, and writes nothing."""
        self._recipe, self._study, self._kind = recipe, study, OPTIMIZERS[recipe.method.optimizer]
        self.args = study.check("", self._kind, study.weights(recipe), recipe.fit)
        players = {"warm_up": recipe, **({"reader.warm_up": recipe.reader} if recipe.reader else {})}
        for section, player in players.items():
            if player.warm_up:
                study.check(section, WarmUpTrainer, study.weights(player), player.warm_up)
        self._held_out = study.read_problems(
            list(map(study.weights, players.values())), self.args.max_completion_length
        )
        study.problems.take("train", 1)

    def run(self) -> str:
        """Gives the stage whose model is the result."""
        recipe, study = self._recipe, self._study
        start = warmed(study, "warm-up", recipe, "train", _thinking, _predicting)
        reader = warmed(study, "reader-warm-up", recipe.reader, "train", _predicting) if recipe.reader else None
        frozen, trains_predictor = study.frozen(start), recipe.method.predictor == "trained"
        validation = study.problems.take("validation", recipe.data.validation_samples)
        given = {"frozen": frozen, "trains_predictor": trains_predictor, "validation": validation}
        trained = study.frozen(study.train("rl", self._kind, start, recipe.fit, **given))
        before = self._thoughts("Before RL", frozen, frozen)
        after = self._thoughts("After RL", trained, trained if trains_predictor else frozen)
        study.findings.tables = tables(before, after, study.frozen(reader) if reader else None, self.args.temperature)
        study.findings.examples = [
            {"Question": x.question, "Answer": x.answer, **{each.name: each.sampled[at] for each in (before, after)}}
            for at, x in enumerate(self._held_out[:_EXAMPLES])
        ]
        study.save_findings()
        return "rl"

    def _thoughts(self, name: str, writer: PromptedModel, predictor: PromptedModel) -> Thoughts:
        questions, most = [problem.question for problem in self._held_out], self.args.max_completion_length
        greedy, sampled = (think(writer, questions, most, temperature) for temperature in (0.0, self.args.temperature))
        return Thoughts(name, self._held_out, greedy, sampled, predictor)
