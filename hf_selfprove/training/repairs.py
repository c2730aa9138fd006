"""Rows that teach a prover to use feedback: a rejected attempt, its critique, and that attempt with one word changed.

The verifier alone finds the word. Where many answers are right, a correction that is unrelated to the mistake would
teach a model to overlook the critique.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from random import Random
from typing import TYPE_CHECKING, Any

from hf_selfprove.data.rows import Row, after_mistakes, dialogue_row, replayed_dialogue
from hf_selfprove.encoding.codec import Codec, as_text
from hf_selfprove.encoding.fields import Fields
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.annotation import Words
from hf_selfprove.proofs.dialogue import Attempt, Dialogue, critique_of
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.workers import reusing_workers
from hf_selfprove.proving.attempts import Tries
from hf_selfprove.proving.sharing import attempt_share, gathered
from hf_selfprove.training.sampling import Kept, resampling

if TYPE_CHECKING:
    from accelerate import PartialState

Choices = dict[int, set[str]]
"""The words that claims have at each place."""
_MOST_EDITS = 256  # that are tried on one mistake
_RARE = 0.005  # as a share of the words at one place
_MOST_MISTAKES = 4  # in a row


def check_repairable(codec: Codec) -> None:
    if not (isinstance(codec.annotation, Fields) and codec.encoding.vocabulary):
        raise SelfProveError(
            "method.repairs edits single words of a claim, so it needs the annotation 'fields' in the scratch "
            "encoding. Leave it out."
        )
    if codec.system.is_interactive or codec.system.soundness_error:
        raise SelfProveError("method.repairs could find a lie that a randomized verifier accepts. Leave it out.")


@reusing_workers()
def keep_repaired(
    codec: Codec, prover: Any, inputs: Sequence[Message], attempts: int, key: str, state: "PartialState | None" = None
) -> Kept:
    """A row for each rejected attempt that has a repair, or else for an accepted one."""
    own = list(attempt_share(codec.system, prover, inputs, key, resampling(codec, attempts), state, "Sampling"))
    claims = [_words(codec, dialogue) for _, tries in own for dialogue in tries.dialogues if dialogue.claim]
    choices, kept = choices_in(gathered(claims, state)), Kept()
    results = [(index, _entry(tries), _rows(codec, tries, choices, Random(f"{key}/{index}"))) for index, tries in own]
    for index, entry, rows in sorted(gathered(results, state)):
        kept.count(entry, rows[0] if rows else str(entry["reason"]))
        kept.rows += rows
        kept.missed += [] if rows else [inputs[index]]
    return kept


def choices_in(claims: Iterable[Words]) -> Choices:
    """Without rare words: they are a sampler's slips, and trying them all would take most of the time."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for claim in claims:
        for place, word in enumerate(claim):
            counts[place][word] += 1
    return {place: {word for word, n in seen.items() if n >= _RARE * seen.total()} for place, seen in counts.items()}


def repair(codec: Codec, x: Message, wrong: Words, choices: Choices, rng: Random) -> Dialogue | None:
    """One of the accepted claims that differ from `wrong` in a single word."""
    edits = [(at, word) for at, own in enumerate(wrong) for word in sorted(choices.get(at, set()) - {own})]
    for at, word in rng.sample(edits, min(len(edits), _MOST_EDITS)):
        with suppress(Reject):
            dialogue = replayed_dialogue(codec, x, [" ".join([*wrong[:at], word, *wrong[at + 1 :]])], "")
            if dialogue.accepted:
                return dialogue
    return None


def _entry(tries: Tries) -> dict[str, Any]:
    entry = {"at_once": tries.dialogues[0].accepted, "reason": tries.best.reason}
    return entry | ({"fault": True} if tries.best.fault else {})


def _rows(codec: Codec, tries: Tries, choices: Choices, rng: Random) -> list[Row]:
    rows, mistakes = [], list[Attempt]()
    for dialogue in (each for each in tries.judged.dialogues if each.claim and not each.accepted):
        x, wrong = dialogue.input, _words(codec, dialogue)
        mistakes = [*mistakes, Attempt(x, [[wrong]], critique_of(dialogue))][-_MOST_MISTAKES:]
        if repaired := repair(codec, x, wrong, choices, rng):
            row, texts = dialogue_row(codec, repaired), [as_text(each.turns[0]) for each in mistakes]
            rows.append(row | after_mistakes(codec, x, row, mistakes) | {"mistakes": texts})
    return rows or [dialogue_row(codec, each) | {"mistakes": []} for each in tries.dialogues if each.accepted]


def _words(codec: Codec, dialogue: Dialogue) -> Words:
    return codec.annotation.write(dialogue.input, dialogue.messages)[0]
