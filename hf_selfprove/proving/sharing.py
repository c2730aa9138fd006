"""Splitting the work on many inputs among the processes of `accelerate launch`."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from tqdm.auto import tqdm

from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.attempts import Retries, Tries, attempt_all

if TYPE_CHECKING:
    from accelerate import PartialState

T = TypeVar("T")
_CHUNK = 1024


def attempt_share(
    system: ProofSystem,
    prover: Any,
    inputs: Sequence[Message],
    key: str,
    retries: Retries,
    state: "PartialState | None",
    label: str | None,
) -> Iterator[tuple[int, Tries]]:
    """Attempt this process's share of `inputs`, and yield each one's index and attempts.

    The verifier's coins are seeded by `key`. With a `label` there is a progress bar.
    """
    rank, processes = (state.process_index, state.num_processes) if state else (0, 1)
    mine = range(rank, len(inputs), processes)
    with tqdm(total=len(mine), desc=label, leave=False, disable=None if label and not rank else True) as bar:
        for start in range(0, len(mine), _CHUNK):
            indices = mine[start : start + _CHUNK]
            chunk, keys = [inputs[index] for index in indices], [f"{key}/{index}" for index in indices]
            yield from zip(indices, attempt_all(system, prover, chunk, keys, retries, seeded_coins=True), strict=True)
            bar.update(len(indices))


def shared(work: Callable[[Sequence[T]], list[Any]], items: Sequence[T]) -> list[Any]:
    """Each process works on its share of `items`, and all get the whole result."""
    from accelerate import PartialState

    state = PartialState()
    size = -(-len(items) // state.num_processes)
    return gathered(work(items[state.process_index * size :][:size]), state)


def gathered(own: list[T], state: "PartialState | None") -> list[T]:
    """The lists of all processes, concatenated in the order of their ranks."""
    if state is None or state.num_processes == 1:
        return own
    from accelerate.utils import gather_object  # it imports torch, which a served model does without

    return list(gather_object(own))
