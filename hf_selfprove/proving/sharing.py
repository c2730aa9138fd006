"""Work on many inputs, which the processes of a launch share."""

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
    """This process's inputs, by their places, with seeded coins. With a `label` there is a progress bar."""
    rank, processes = (state.process_index, state.num_processes) if state else (0, 1)
    mine = range(rank, len(inputs), processes)
    with tqdm(total=len(mine), desc=label, leave=False, disable=None if label and not rank else True) as bar:
        for places in (mine[start : start + _CHUNK] for start in range(0, len(mine), _CHUNK)):
            chunk, keys = [inputs[place] for place in places], [f"{key}/{place}" for place in places]
            yield from zip(places, attempt_all(system, prover, chunk, keys, retries, seeded_coins=True), strict=True)
            bar.update(len(places))


def shared(work: Callable[[Sequence[T]], list[Any]], items: Sequence[T]) -> list[Any]:
    """Each process works on its share of `items`, and all get the whole result."""
    from accelerate import PartialState

    state = PartialState()
    size = -(-len(items) // state.num_processes)
    return gathered(work(items[state.process_index * size :][:size]), state)


def gathered(own: list[T], state: "PartialState | None") -> list[T]:
    if state is None or state.num_processes == 1:
        return own
    from accelerate.utils import gather_object  # it imports torch, which a served model does without

    return list(gather_object(own))
