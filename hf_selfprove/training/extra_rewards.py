"""Further reward functions of an RL trainer, such as a length penalty. They shape training, and verify nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from hf_selfprove.data.rows import Row
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.reward import awaited, name_of

RewardFunc = Callable[..., Any]


def checked_functions(given: RewardFunc | Sequence[RewardFunc] | None, weights: list[float] | None) -> list[RewardFunc]:
    functions = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(callable(each) and not hasattr(each, "forward") for each in functions):
        raise SelfProveError("`reward_funcs=` takes functions. Wrap a reward model in one.")
    if weights is not None and len(weights) != 1 + len(functions):
        raise SelfProveError(
            f"`reward_weights=` needs {1 + len(functions)} weight(s): the system's, and then one for each function of "
            "`reward_funcs=`."
        )
    return functions  # type: ignore[return-value]


def scores_of(
    function: RewardFunc, rows: list[Row], texts: list[str], completion_ids: list[list[int]], **from_trainer: Any
) -> list[float]:
    """Calls `function` as TRL would on `rows`. A score of None, for a row that it does not apply to, counts as 0."""
    prompts = [row["prompt"] for row in rows]
    completions = [
        text if isinstance(prompt, str) else [{"role": "assistant", "content": text}]
        for prompt, text in zip(prompts, texts, strict=True)
    ]
    names = dict.fromkeys(name for row in rows for name in row if name not in ("prompt", "completion"))
    columns = {name: [row.get(name) for row in rows] for name in names}
    given = {"prompts": prompts, "completions": completions, "completion_ids": completion_ids}
    scores = awaited(function(**columns | given | from_trainer))
    if not hasattr(scores, "__len__") or len(scores) != len(rows):
        raise SelfProveError(f"The reward function {name_of(function)} has to return a score for each completion.")
    return [0.0 if score is None or math.isnan(score) else float(score) for score in scores]
