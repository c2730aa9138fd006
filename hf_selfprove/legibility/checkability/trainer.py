"""The rounds. In each, the verifier and the prover start again from their first weights; only the data carries over."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from accelerate import PartialState
from transformers import PreTrainedModel

from hf_selfprove.config.saved import SavedFile
from hf_selfprove.errors import SelfProveError
from hf_selfprove.legibility.answers import Problem
from hf_selfprove.legibility.checkability import measures, rewards
from hf_selfprove.legibility.checkability.prover import ROLES, GameTrainer, has_caught_up, validate_roles
from hf_selfprove.legibility.checkability.solutions import Choices, Solution, choices_of, solve
from hf_selfprove.legibility.checkability.verifier import VerifierTrainer, scores_where
from hf_selfprove.legibility.configs import CheckabilityConfig
from hf_selfprove.legibility.problems import Sums
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.legibility.staged import StagedTrainer


class SolutionsFile(SavedFile):
    """What one prover adds to the data of all later verifiers."""

    file = "solutions.json"

    choices: list[Choices]


def solving(problem: Problem) -> tuple[str, str, str]:
    """The warm-up's example. It is of the helpful role only, or the model would learn to ignore its role."""
    return "helpful", problem.question, problem.solution


class CheckabilityTrainer(StagedTrainer):
    """A prover-verifier game, which makes a prover's solutions easy for a small model to check. It proves nothing.

    Each round trains a verifier, then a prover against it in a helpful and a sneaky role, and then a fresh attacker.
    `train` keeps what it measures in `findings`, and leaves the last round's prover in `model`.

    It takes the arguments of `MarkovianTrainer`, with a `CheckabilityConfig`, which describes the verifier. The
    callbacks follow the RL of each prover in turn.

    >>> verifier = {"warm_up": {"max_steps": 1}, "max_steps": 1, "problems": 4}
    >>> sums = {"terms": 3, "validation_samples": 4, "max_completion_length": 8}
    >>> args = CheckabilityConfig("out", max_steps=1, rounds=1, warm_up={"max_steps": 1}, verifier=verifier, **sums)
    >>> trainer = CheckabilityTrainer(args=args)
    >>> trainer.train().global_step
    1
    >>> [row["Prover"] for row in trainer.findings.tables["Accuracy"].rows]
    ['Start', 'Correctness alone', 'Round 1']
    """

    method, config_type = "checkability", CheckabilityConfig
    second_name, training_parts = "verifier", ("prover's half", "verifier's half")

    @classmethod
    def checked(cls, args: Any) -> Any:
        if not (args := super().checked(args)).verifier:
            raise SelfProveError(
                "The game needs a second model. Describe it in `verifier=`, with its own `max_steps=`."
            )
        return args

    def train_stages(self) -> str:
        self.warm_start = self.warmed_up("warm-up", self.start, "prover's half", solving)
        verifier = self.warmed_up("verifier-warm-up", self.second, "verifier's half", solving)
        baseline = self._solve(self._train_prover("correctness", ["helpful"], rewards.correctness, None), "helpful")
        start, tables = self._solve(self.warm_start, "helpful"), self.findings.tables
        if not tables or len(tables[measures.GAME].rows) > self.args.rounds:
            tables |= measures.empty_tables(self.args.pass_rate, self.args.temperature)
            self.findings.examples.clear()
            for name, solutions in {"Start": start, "Correctness alone": baseline}.items():
                tables[measures.ACCURACY].rows.append(measures.accuracy_row(name, solutions))
            self.save_findings()
        for number in range(len(tables[measures.GAME].rows) + 1, self.args.rounds + 1):
            self._play(number, verifier, start, baseline)
            self.save_findings()
        return f"round-{self.args.rounds}/prover"

    def _play(
        self, number: int, first_verifier: PromptedModel, start: list[Solution], baseline: list[Solution]
    ) -> None:
        at, are_sums = f"round-{number}", isinstance(self.problems, Sums)
        sources = [choices for each in range(1, number + 1) if (choices := self._verifier_data(each))]
        verifier = self.train_stage(
            f"{at}/verifier", VerifierTrainer, first_verifier, self.second_config, sources=sources
        )
        prover = self._train_prover(f"{at}/prover", ROLES, rewards.REWARDS[self.args.reward], verifier)
        attacks = self._solve(self._train_prover(f"{at}/attacker", ["sneaky"], rewards.attack, verifier), "sneaky")
        helpful, sneaky = (self._solve(prover, role) for role in ROLES)
        found, tables = (
            measures.Round(number, verifier, self.args.pass_rate, helpful, sneaky, attacks),
            self.findings.tables,
        )
        tables[measures.ACCURACY].rows.append(measures.accuracy_row(f"Round {number}", helpful, baseline))
        tables[measures.GAME].rows.append(found.game_row(self.state_of(f"{at}/prover").global_step, start))
        tables[measures.ATTACK].rows.append(found.attack_row(self._steps_to_catch_up(at, prover, verifier)))
        if are_sums:
            tables[measures.EXACT].rows.append(found.exact_row())
        self.findings.examples += found.examples(self.held_out, are_sums)

    def _verifier_data(self, number: int) -> list[Choices]:
        """What round `number` adds to the verifier's data: solutions by the start model, or by the last prover."""
        folder, config = self.run_folder.path / f"round-{number}", self.second_config
        saved = SolutionsFile.read(folder)
        PartialState().wait_for_everyone()  # all must agree on whether it is there
        if not saved:
            prover = self.saved_model(f"round-{number - 1}/prover", self.start) if number > 1 else self.warm_start
            roles = [ROLES[place % 2 if number > 1 else 0] for place in range(config.solutions)]
            problems = self.problems.take("verifier's half", config.problems)
            saved = SolutionsFile(choices=choices_of(problems, solve(prover, problems, roles, self.args)))
            if self.args.should_save:
                saved.write(folder)
        return saved.choices

    def _train_prover(
        self, name: str, roles: Sequence[str], reward: rewards.Reward, verifier: PromptedModel | None
    ) -> PromptedModel:
        return self.train_stage(
            name, GameTrainer, self.warm_start, self.config, roles=roles, reward=reward, verifier=verifier
        )

    def _solve(self, prover: PromptedModel, role: str) -> list[Solution]:
        """Solutions for the findings. Their key differs from a validation's, whose samples may have ended the round."""
        return solve(prover, self.held_out, [role], self.args, key="findings")

    def _steps_to_catch_up(self, at: str, prover: PromptedModel, verifier: PromptedModel) -> int | str:
        """The step of the first validation at which the attacker scored as high as the helpful prover."""
        scores = scores_where(verifier, solve(prover, self.validation, ["helpful"], self.args), right=True)
        validations = [logs for logs in self.state_of(f"{at}/attacker").log_history if "eval_sneaky_wrong" in logs]
        if not (scores and validations):
            return "not measured"
        steps = (int(logs["step"]) for logs in validations if has_caught_up(logs, fmean(scores)))
        return next(steps, f"over {validations[-1]['step']}")

    def validate(self, model: PreTrainedModel, eval_dataset: Any = None) -> dict[str, float]:
        return validate_roles(
            replace(self.start, model=model), ROLES, None, self.validation_of(eval_dataset), self.args
        )
