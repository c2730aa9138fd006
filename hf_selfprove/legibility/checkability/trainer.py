"""The rounds. In each, the verifier and the prover start again from their first weights; only the data carries over."""

from collections.abc import Sequence
from statistics import fmean

from hf_selfprove.config.saved import SavedFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.checkability import measures, rewards
from hf_selfprove.legibility.checkability.prover import ROLES, GameTrainer, has_caught_up, scores_where
from hf_selfprove.legibility.checkability.solutions import Choices, Solution, choices_of, solve
from hf_selfprove.legibility.checkability.verifier import VerifierTrainer
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.recipe import CheckabilityRecipe
from hf_selfprove.legibility.study import Study, Weights
from hf_selfprove.legibility.trainers import WarmUpTrainer, warmed


class SourceFile(SavedFile):
    """What one prover adds to the data of all later verifiers."""

    file = "solutions.json"

    choices: list[Choices]


def _solving(problem: Problem) -> tuple[str, str, str]:
    """The sneaky role is left to RL. A model that is taught the same in both learns to overlook which it has."""
    return "helpful", problem.question, problem.solution


class Game:
    def __init__(self, recipe: CheckabilityRecipe, study: Study) -> None:
        """Checks all that it can, and writes nothing."""
        self._recipe, self._study = recipe, study
        self._prover, self._verifier = study.weights(recipe), study.weights(recipe.verifier)
        self.args = study.check("", GameTrainer, self._prover, recipe.fit)
        study.check("verifier", VerifierTrainer, self._verifier, recipe.verifier)
        if recipe.warm_up:
            study.check("warm_up", WarmUpTrainer, self._prover, recipe.warm_up)
        if recipe.verifier.warm_up:
            study.check("verifier.warm_up", WarmUpTrainer, self._verifier, recipe.verifier.warm_up)
        if recipe.method.reward == "src" and self.args.num_generations < 2:
            raise SelfProveError("The reward src compares solutions of one problem. Raise trainer.num_generations.")
        self._held_out = study.read_problems([self._prover, self._verifier], self.args.max_completion_length)
        self._validation = study.problems.take("validation", recipe.data.validation_samples)
        self._taught = study.problems.take("verifier's half", recipe.verifier.problems)
        study.problems.take("prover's half", 1)

    def run(self) -> str:
        """Gives the stage whose model is the result."""
        recipe, study = self._recipe, self._study
        self._warm_up()
        alone = self._train_prover("correctness", ["helpful"], rewards.correctness, None)
        start, baseline = (self._solve(study.frozen(weights), "helpful") for weights in (self._prover, alone))
        tables = study.findings.tables
        if not tables or len(tables[measures.GAME].rows) > recipe.method.rounds:
            tables |= measures.empty_tables(recipe.method.pass_rate, self.args.temperature)
            study.findings.examples.clear()
            for name, solutions in {"Start": start, "Correctness alone": baseline}.items():
                tables[measures.ACCURACY].rows.append(measures.accuracy_row(name, solutions))
            study.save_findings()
        for number in range(len(tables[measures.GAME].rows) + 1, recipe.method.rounds + 1):
            self._play(number, start, baseline)
            study.save_findings()
        return f"round-{recipe.method.rounds}/prover"

    def _warm_up(self) -> None:
        recipe, study = self._recipe, self._study
        self._prover = warmed(study, "warm-up", recipe, "prover's half", _solving)
        self._verifier = warmed(study, "verifier-warm-up", recipe.verifier, "verifier's half", _solving)

    def _play(self, number: int, start: list[Solution], baseline: list[Solution]) -> None:
        recipe, study, at = self._recipe, self._study, f"round-{number}"
        sources = [choices for n in range(1, number + 1) if (choices := self._source(n).choices)]
        fit = recipe.verifier
        verifier = study.frozen(
            study.train(f"{at}/verifier", VerifierTrainer, self._verifier, fit, sources=sources, section=fit)
        )
        trained = self._train_prover(f"{at}/prover", ROLES, rewards.REWARDS[recipe.method.reward], verifier)
        attacker = self._train_prover(f"{at}/attacker", ["sneaky"], rewards.attack, verifier)
        attacks, prover = self._solve(study.frozen(attacker), "sneaky"), study.frozen(trained)
        helpful, sneaky = (self._solve(prover, role) for role in ROLES)
        found = measures.Round(number, verifier, recipe.method.pass_rate, helpful, sneaky, attacks)
        tables = study.findings.tables
        tables[measures.ACCURACY].rows.append(measures.accuracy_row(f"Round {number}", helpful, baseline))
        tables[measures.GAME].rows.append(found.game_row(study.log_of(f"{at}/prover").global_step, start))
        tables[measures.ATTACK].rows.append(found.attack_row(self._steps_to_catch_up(at, prover, verifier)))
        if not recipe.data.name_or_path:
            tables[measures.EXACT].rows.append(found.exact_row())
        study.findings.examples += found.examples(self._held_out, are_sums=not recipe.data.name_or_path)

    def _source(self, number: int) -> SourceFile:
        """What round `number` adds to the verifier's data: the start prover's solutions, or the round before's."""
        study, folder = self._study, self._study.path / f"round-{number}"
        saved = SourceFile.read(folder)
        study.state.wait_for_everyone()  # all must agree on whether it is there
        if not saved:
            writer = self._prover.trained(study.path / f"round-{number - 1}/prover") if number > 1 else self._prover
            roles = [ROLES[place % 2 if number > 1 else 0] for place in range(self._recipe.verifier.solutions)]
            prover = study.frozen(writer)
            saved = SourceFile(choices=choices_of(self._taught, solve(prover, self._taught, roles, self.args)))
            if study.state.is_main_process:
                saved.write(folder)
        return saved

    def _train_prover(
        self, name: str, roles: Sequence[str], reward: rewards.Reward, verifier: PromptedModel | None
    ) -> Weights:
        given = {"roles": roles, "reward": reward, "verifier": verifier, "validation": self._validation}
        return self._study.train(name, GameTrainer, self._prover, self._recipe.fit, **given)

    def _solve(self, prover: PromptedModel, role: str) -> list[Solution]:
        """For the findings, which must not be the very samples that ended a round."""
        return solve(prover, self._held_out, [role], self.args, key="findings")

    def _steps_to_catch_up(self, at: str, prover: PromptedModel, verifier: PromptedModel) -> int | str:
        """To the nearest validation of the fresh sneaky prover."""
        scores = scores_where(verifier, solve(prover, self._validation, ["helpful"], self.args), right=True)
        validations = [logs for logs in self._study.log_of(f"{at}/attacker").log_history if "eval_sneaky_wrong" in logs]
        if not (scores and validations):
            return "not measured"
        steps = (int(logs["step"]) for logs in validations if has_caught_up(logs, fmean(scores)))
        return next(steps, f"over {validations[-1]['step']}")
