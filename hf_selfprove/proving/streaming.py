"""Giving out the rows of a stream as they finish: a server's one by one, and a local model's in short batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import Any, TypeVar

from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.attempts import Question, Retries, Tries, asker_for, attempt_once
from hf_selfprove.proving.critics import solved_examples

T = TypeVar("T")
SMALLEST_BATCH = 128
"""Rows. With fewer, a decoding step is mostly overhead."""
_BATCH_SECONDS = 5.0
_STREAM_WAIT = 0.25  # seconds for which a batch waits for more rows


def timed_batches(
    items: Iterable[T], smallest: int, largest: int, needs_model: Callable[[T], bool] = lambda _: True
) -> Iterator[list[T]]:
    """Batches that take the caller a few seconds each. If the stream is slow or raises, a batch is what has come."""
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
        rows_a_second = sum(map(needs_model, batch)) / seconds
        # Up to a power of two, since some kernels are built anew for each size of batch.
        size = max(smallest, min(largest, 2 ** int(rows_a_second * _BATCH_SECONDS).bit_length()))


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
    """The attempts on each numbered input, as soon as they are over. An input that is None passes through with none.

    Only the requests run in threads. The stream and the verifier stay in the caller's thread, since a database
    cursor or a time limit by signal works in no other.
    """
    pool, stream = ThreadPoolExecutor(concurrency), iter(inputs)
    under_way: dict[Future[_Answered], tuple[int, Question]] = {}
    examples = solved_examples(prover.annotation) if retries.examples else []
    is_open, failure = True, None

    def submit(place: int, question: Question) -> None:
        asker = asker_for(system, prover, retries, question.number)
        dialogue = Dialogue(question.input, system.claim_type, key=question.attempt_key, earlier=question.earlier)
        under_way[pool.submit(lambda: _Answered(dialogue, asker.reply([dialogue])[0]))] = place, question

    try:
        while is_open or under_way:
            timeout = None
            if is_open and len(under_way) < concurrency:
                start = monotonic()
                try:
                    place, x = next(stream)
                except StopIteration:
                    is_open = False
                except Exception as error:  # it is raised once the rows under way are given out
                    is_open, failure = False, error
                else:
                    # A slow stream may block again, so the replies get as long as it took.
                    timeout = monotonic() - start
                    if x is None:
                        yield place, Tries()
                    else:
                        submit(place, Question.of(system, x, f"{key}/{place}", examples))
            done = wait(under_way, timeout, FIRST_COMPLETED).done
            places = {question: place for place, question in map(under_way.pop, done)}
            answers = _Answers([future.result() for future in done])
            again = attempt_once(system, prover, answers, list(places), retries, seeded_coins)
            for question, place in places.items():
                if question in again:
                    submit(place, question)
                else:
                    yield place, question.tries
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a second Ctrl-C must not wait for the server
    if failure:
        raise failure


@dataclass
class _Answered:
    dialogue: Dialogue
    reply: object


@dataclass
class _Answers:
    """A prover that hands the driver the replies that have already come, one for each dialogue."""

    answered: Sequence[_Answered]

    def reply(self, dialogues: Sequence[Dialogue]) -> list[object]:
        for dialogue, each in zip(dialogues, self.answered, strict=True):
            vars(dialogue).update(vars(each.dialogue))  # what the prover has noted there, such as its tokens
        return [each.reply for each in self.answered]


def in_order(groups: Iterable[dict[int, T]]) -> Iterator[T]:
    """Items that are numbered from 0 and come in any order, each as soon as those before it have come."""
    early: dict[int, T] = {}
    due = 0
    for group in groups:
        early |= group
        while due in early:
            yield early.pop(due)
            due += 1
