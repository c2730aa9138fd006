"""Yielding a stream's results as they finish: one by one from a server, and in short batches from a local model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.attempts import Retries, Tries, attempt_once, next_replier
from hf_selfprove.proving.critics import solved_examples

T = TypeVar("T")
SMALLEST_BATCH = 128
"""With fewer rows than this, a decoding step is mostly overhead."""
_BATCH_SECONDS = 5.0
_STREAM_WAIT = 0.25  # seconds for which a batch waits for more rows


def timed_batches(
    items: Iterable[T], smallest: int, largest: int, needs_model: Callable[[T], bool] = lambda _: True
) -> Iterator[list[T]]:
    """Cut a stream into batches, sized so that the caller takes a few seconds to process each.

    If the stream is slow or raises, the items that have arrived make a shorter batch.
    """
    stream, size, seconds = iter(items), smallest, 0.0
    while True:
        batch: list[T] = []
        deadline = monotonic() + max(_STREAM_WAIT, seconds)  # a slow model is worth a longer wait
        try:
            for item in islice(stream, size):
                batch.append(item)
                if monotonic() > deadline:
                    break
        except Exception:
            if batch:
                yield batch
            raise
        if not batch:
            return
        start = monotonic()
        yield batch
        seconds = max(monotonic() - start, 1e-6)
        rows_per_second = sum(map(needs_model, batch)) / seconds
        # Round up to a power of two, since some kernels are built anew for each size of batch.
        size = max(smallest, min(largest, 2 ** int(rows_per_second * _BATCH_SECONDS).bit_length()))


def is_one_request(system: ProofSystem, retries: Retries) -> bool:
    """Whether an attempt is a single request to the model, as `attempt_concurrently` requires."""
    return system.rounds == 1 and not retries.critic.startswith("self")


def attempt_concurrently(
    system: ProofSystem,
    prover: Any,
    inputs: Iterable[tuple[int, Message | None]],
    key: str,
    retries: Retries,
    concurrency: int,
    seeded_coins: bool = False,
) -> Iterator[tuple[int, Tries]]:
    """Send `concurrency` requests at a time, and yield each input's number and attempts as soon as they are over.

    An input that is None is yielded at once, with no attempts.

    Only the requests run in threads. The stream and the verifier stay in the caller's thread, since a database cursor
    or a time limit by signal works in no other.
    """
    pool, stream = ThreadPoolExecutor(concurrency), iter(inputs)
    in_flight: dict[Future[tuple[Dialogue, object]], tuple[int, Tries]] = {}
    examples = solved_examples(prover.annotation) if retries.examples else []
    has_more, failure = True, None

    def submit(index: int, tries: Tries) -> None:
        replier = next_replier(system, prover, retries, len(tries.dialogues))
        dialogue = Dialogue(tries.input, system.claim_type, key=tries.next_key, earlier=tries.earlier)
        in_flight[pool.submit(lambda: (dialogue, replier.reply([dialogue])[0]))] = index, tries

    try:
        while has_more or in_flight:
            timeout = None
            if has_more and len(in_flight) < concurrency:
                start = monotonic()
                try:
                    index, x = next(stream)
                except StopIteration:
                    has_more = False
                except Exception as error:  # it is raised after the requests under way have been yielded
                    has_more, failure = False, error
                else:
                    # A slow stream may block again, so first wait for replies for as long as this item took.
                    timeout = monotonic() - start
                    if x is None:
                        yield index, Tries(None, key)
                    else:
                        submit(index, Tries.start(system, x, f"{key}/{index}", examples))
            done = wait(in_flight, timeout, FIRST_COMPLETED).done
            indices = {tries: index for index, tries in map(in_flight.pop, done)}
            received = _ReceivedReplies([future.result() for future in done])
            again = attempt_once(system, prover, received, list(indices), retries, seeded_coins)
            for tries, index in indices.items():
                if tries in again:
                    submit(index, tries)
                else:
                    yield index, tries
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a second Ctrl-C must not wait for the server
    if failure:
        raise failure


@dataclass
class _ReceivedReplies:
    """Stands in for the prover, so that `driver.run` can verify replies that other threads have already received."""

    replies: Sequence[tuple[Dialogue, object]]
    """Each with the dialogue that its thread used, in which the prover has noted its chat and its token counts."""

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        for dialogue, (used, _) in zip(dialogues, self.replies, strict=True):
            vars(dialogue).update(vars(used))
        return [reply for _, reply in self.replies]


def in_order(groups: Iterable[dict[int, T]]) -> Iterator[T]:
    """Sort items that are numbered from 0 and arrive in any order. Each is yielded once all before it have been."""
    early: dict[int, T] = {}
    due = 0
    for group in groups:
        early |= group
        while due in early:
            yield early.pop(due)
            due += 1
