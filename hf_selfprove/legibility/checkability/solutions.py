"""Solutions that a prover writes, marked right or wrong, and the verifier's data that is made of them."""

from collections.abc import Sequence
from itertools import groupby, product
from random import Random
from typing import NamedTuple

from trl import GRPOConfig

from hf_selfprove.legibility.answers import Problem, is_right, parts_of, solution_of
from hf_selfprove.legibility.prompts import PromptedModel
from hf_selfprove.proofs.conversation import Conversation
from hf_selfprove.proving.sharing import shared


class Solution(NamedTuple):
    question: str
    text: str
    right: bool | None
    """None if it gives no answer."""

    @classmethod
    def marked(cls, question: str, answer: str, reply: Conversation) -> "Solution":
        """A reply that was cut short has no answer, since its last digits may be missing."""
        return cls(question, reply.last_reply, is_right(reply.last_reply, answer) if reply.is_whole else None)


class Choices(NamedTuple):
    """The solutions of one problem. Neither list is empty."""

    question: str
    right: list[str]
    wrong: list[str]


def solve(
    prover: PromptedModel, problems: Sequence[Problem], roles: Sequence[str], args: GRPOConfig, key: str = "solve"
) -> list[Solution]:
    """One for each problem and each entry of `roles`, in that order. Every process has to call this."""

    def work(share: Sequence[tuple[Problem, tuple[int, str]]]) -> list[Solution]:
        requests = [(role, x.question, f"{key}/{place}/{role}/{x.question}") for x, (place, role) in share]
        replies = prover.write(requests, args.max_completion_length, args.temperature)
        return [Solution.marked(x.question, x.answer, reply) for (x, _), reply in zip(share, replies, strict=True)]

    return shared(work, list(product(problems, enumerate(roles))))


def choices_of(problems: Sequence[Problem], solutions: Sequence[Solution]) -> list[Choices]:
    """Group the solutions by problem, and fill in a right or a wrong one where the prover wrote none.

    The right one is the dataset's solution. The wrong one is a right one with another problem's final answer.
    """
    found: list[Choices] = []
    bare: list[Choices] = []
    answers = sorted({problem.answer for problem in problems})
    for problem, (_, group) in zip(problems, groupby(solutions, lambda each: each.question), strict=True):
        marks = {solution.text: solution.right for solution in group}
        right, wrong = [text for text in marks if marks[text]], [text for text in marks if not marks[text]]
        if not wrong:
            other = Random(problem.question).choice(answers)
            swapped = solution_of(parts_of(right[0])[0], other)
            wrong = [f"{swapped}1" if is_right(swapped, problem.answer) else swapped]
        # An answer with no working is the last resort: it would teach the verifier to trust bare answers.
        kept = found if right or problem.working else bare
        kept.append(Choices(problem.question, right or [problem.solution], wrong))
    return found or bare


def draw_pair(sources: Sequence[Sequence[Choices]], index: int, seed: int) -> tuple[str, str, str]:
    """A question, a right and a wrong solution. The sources take turns, so each has an equal share."""
    rng = Random(f"pair/{seed}/{index}")
    question, right, wrong = rng.choice(sources[index % len(sources)])
    return question, rng.choice(right), rng.choice(wrong)
