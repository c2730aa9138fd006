"""`RewardSystem`: one of TRL's reward functions in the place of a verifier, on the rows of the user's own dataset."""

import asyncio
import copy
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import ConfigDict, Field, FiniteFloat, GetCoreSchemaHandler, PrivateAttr, create_model

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.faults import blame, fault_subject, files_of
from hf_selfprove.proofs.messages import Claim, Message, NoReply, Reject, Score
from hf_selfprove.proofs.prompts import as_messages, prompt_key
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.values import MAX_TEXT, is_blank, native

PROMPT_COLUMNS = ("prompt", "question", "problem")
"""The first of these that a row has is shown to the model."""
BELOW_THRESHOLD = "the score is below the threshold"
NO_SCORE = "gave the score None, so there is no verdict."
_NOT_PASSED = ("prompt", "completion", "completion_ids")  # as in TRL, whose own arguments take their places


def discard(*_: object) -> None:
    """Stands for one of TRL's logging functions where there is no log."""


_OUTSIDE_TRAINING = {
    "trainer_state": SimpleNamespace(global_step=0, max_steps=1, epoch=0.0),
    "log_metric": discard,
    "log_extra": discard,
}


class DatasetRow(Message):
    """A row with a prompt and any other columns, which reach the reward function as they are and no model at all."""

    model_config = ConfigDict(extra="allow", ser_json_bytes="hex")

    prompt: Any

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return handler(source)  # the columns' types are the user's business

    @classmethod
    def parse(cls, data: object) -> Self:
        """Takes a row, a row of ours that holds one under `input`, or a bare prompt."""
        if isinstance(data, cls):
            return data
        row = _unwrapped(data) if isinstance(data, Mapping) else {"prompt": data}
        names = {str(name).strip().lower(): name for name in row} | {
            name: name for name in PROMPT_COLUMNS if name in row
        }
        column = next(
            (names[name] for name in PROMPT_COLUMNS if name in names and not is_blank(row[names[name]])), None
        )
        if column is None:
            raise Reject("prompt is missing")
        columns = {str(name): native(cell) for name, cell in row.items()}
        is_prompt = column == names.get("prompt")
        return cls.model_validate(columns | {"prompt": native(row[column]) if is_prompt else as_messages(row[column])})

    @property
    def columns(self) -> dict[str, Any]:
        return self.__pydantic_extra__ or {}

    def public_part(self) -> Self:
        return type(self)(prompt=self.prompt)

    def private_copy(self) -> Self:
        return copy.deepcopy(self)

    def model_dump_json(self, **options: Any) -> str:
        options.setdefault("fallback", repr)
        return super().model_dump_json(**options)


def _unwrapped(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Our records and datasets hold the user's row under `input`, in a dataset as JSON."""
    inner = row.get("input")
    if isinstance(inner, str) and inner.startswith('{"prompt"'):
        with suppress(ValueError):
            inner = json.loads(inner)
    inner = inner.model_dump() if isinstance(inner, DatasetRow) else inner
    if not (isinstance(inner, Mapping) and "prompt" in inner):
        return row
    if is_blank(edited := row.get("prompt")) or prompt_key(edited) == prompt_key(inner["prompt"]):
        return inner
    return {**inner, "prompt": edited}


class Reply(Claim):
    """All that a model has written, with any reasoning."""

    answer: str = Field(max_length=MAX_TEXT)
    _token_ids: list[int] | None = PrivateAttr(None)

    @classmethod
    def of(cls, text: str, token_ids: list[int] | None = None) -> Self:
        reply = cls.model_construct(answer=text)
        reply._token_ids = token_ids
        return reply


class RewardSystem(ProofSystem[DatasetRow, Reply]):
    """A reward function with TRL's signature, as a system. Its inputs are the rows of your dataset.

    The model is shown a row's `prompt` and nothing else. The function is called on one reply at a time, with
    `prompts`, `completions` and the row's other columns by keyword. A score is not a proof: a reply that is accepted
    is only as right as the function can tell, so test it with `check`.

    Args:
        reward_func: Returns a list with one score. If that is None, or the function raises, the row gets no verdict.
        threshold: The score from which a reply is accepted.
        name: By default the function's name, with hyphens.
        verify_timeout: Seconds after which a call is stopped. The function then runs in worker processes.

    >>> from hf_selfprove import verify
    >>> def exact(completions, answer, **columns):
    ...     return [float(text.strip() == right) for text, right in zip(completions, answer)]
    >>> record = verify(RewardSystem(exact), {"prompt": "What is 2 + 5?", "answer": "7", "completion": "7"})
    >>> record["verified"], record["score"], record["soundness_error"]
    (True, 1.0, None)
    """

    many_answers = True
    reward_func: ClassVar[Callable[..., Any]]

    threshold: FiniteFloat = 1.0
    _from_trainer: dict[str, Any] = PrivateAttr(default_factory=dict)

    def __new__(cls, reward_func: Any = None, threshold: float = 1.0, **options: Any) -> Self:
        """Each function gets a subclass, since a system's name and code belong to its class."""
        if hasattr(cls, "reward_func"):
            return super().__new__(cls)
        return super().__new__(
            _subclass(cls, sys._getframe(1).f_globals.get("__name__", "__main__"), reward_func, threshold, **options)
        )

    def __init__(
        self,
        reward_func: Callable[..., Any] | None = None,
        threshold: float | None = None,
        *,
        name: str | None = None,
        verify_timeout: float | None = None,
    ) -> None:
        super().__init__(**{} if threshold is None else {"threshold": threshold})

    if not TYPE_CHECKING:  # or pydantic would validate parameters by way of `__init__`
        __init__.__pydantic_base_init__ = True

    def verify(self, x: DatasetRow, claim: Reply, coins: Random) -> Any:
        score = self.score(x, claim)
        if score < self.threshold:
            raise Reject(BELOW_THRESHOLD, score=score)
        return Score(score)

    def score(self, x: DatasetRow, reply: Reply) -> float:
        """Raises `NoReply` if the function gives none."""
        function, subject = type(self).reward_func, fault_subject(self, x, "the reward function")
        try:
            scores = awaited(function(**self.arguments(x, reply)))
        except Exception as error:
            code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
            files = [code.co_filename] if code else files_of(type(function))
            raise NoReply(str(blame(error, [*files, *files_of(type(self))], subject))) from error
        if not (isinstance(scores := native(scores), list | tuple) and len(scores) == 1):
            raise NoReply(f"{subject} returned {scores!r:.80}. It has to return a list, with a score for each reply.")
        score = native(scores[0])
        if score is None:
            raise NoReply(f"{subject} {NO_SCORE}")
        if isinstance(score, str | bytes) or not hasattr(score, "__float__") or not math.isfinite(score):
            raise NoReply(f"{subject} gave the score {score!r:.80}, so there is no verdict.")
        return float(score)

    def arguments(self, x: DatasetRow, reply: Reply) -> dict[str, Any]:
        """What TRL would pass for a batch of this one reply, as far as the function takes it."""
        completion = reply.answer if isinstance(x.prompt, str) else [{"role": "assistant", "content": reply.answer}]
        arguments: dict[str, Any] = {name: [cell] for name, cell in x.columns.items() if name not in _NOT_PASSED}
        arguments |= {"prompts": [x.prompt], "completions": [completion], "completion_ids": [reply._token_ids]}
        arguments |= _OUTSIDE_TRAINING | self._from_trainer
        parameters = inspect.signature(type(self).reward_func).parameters
        if any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
            return arguments
        return {name: value for name, value in arguments.items() if name in parameters}

    def in_training(self, **arguments: Any) -> Self:
        """A copy that passes a trainer's own `trainer_state` and `log_metric` to the function."""
        system = self.model_copy()
        system._from_trainer = arguments
        return system

    def stated_error(self, attempts: int = 1) -> None:
        return None

    def canonical(self, x: DatasetRow) -> str:
        """Rows with the same prompt fall in the same split, whatever their other columns."""
        return prompt_key(x.prompt)


def _subclass(
    base: Any,
    module: str,
    function: Any,
    threshold: Any,
    name: str | None = None,
    verify_timeout: float | None = None,
) -> Any:
    if isinstance(function, list | tuple):
        raise SelfProveError(
            "RewardSystem takes one function: the one that tells whether a reply is right. Give the others to the "
            "trainer as further rewards. To check their sum, write a function that adds them."
        )
    if not callable(function) or hasattr(function, "forward"):
        raise SelfProveError("The reward has to be a function that scores completions. Wrap a reward model in one.")
    if isinstance(threshold, bool) or not (isinstance(threshold, int | float) and math.isfinite(threshold)):
        raise SelfProveError(f"`threshold=` is {threshold!r}. Make it a number.")
    title = name_of(function)
    kind = create_model(base.__name__, __base__=base, __module__=module, threshold=(FiniteFloat, float(threshold)))
    kind.name = name or re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:64] or "reward"
    kind.reward_func = staticmethod(function)
    kind.guarantee = (
        f"An accepted reply has earned at least the threshold from the reward function {title}. That is no proof: "
        "the reply is only as right as that function can tell."
    )
    if verify_timeout is not None:
        kind.verify_timeout = verify_timeout
    return kind


def name_of(function: Callable[..., Any]) -> str:
    inner = getattr(function, "func", function)  # of a `functools.partial`
    return getattr(inner, "__name__", type(inner).__name__)


def awaited(result: Any) -> Any:
    """TRL takes async functions too. A thread of its own works also where a notebook's event loop is running."""
    if not inspect.iscoroutine(result):
        return result
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, result).result()
