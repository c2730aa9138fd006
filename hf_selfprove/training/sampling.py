"""A recipe's dataset: the honest prover's transcripts, or those of any other prover that the verifier accepts."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from os.path import expanduser
from pathlib import Path
from typing import Any

from accelerate import PartialState

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.data.inputs import recipe_inputs
from hf_selfprove.data.rows import Row, dialogue_row, replayed_dialogue
from hf_selfprove.data.saving import save_rows, save_transcripts, split_sizes
from hf_selfprove.encoding.codec import Codec, as_text
from hf_selfprove.encoding.instructions import Json
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_path
from hf_selfprove.models.start import resolve_start
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.provers import Guesser, HonestProver
from hf_selfprove.proving.attempts import Retries
from hf_selfprove.proving.loading import load
from hf_selfprove.proving.sharing import attempt_share, gathered
from hf_selfprove.publishing.cards import write_card
from hf_selfprove.training.mistakes import Mistakes
from hf_selfprove.writing import whole_folder

logger = logging.getLogger(__name__)

GUESS = "guess"


@dataclass
class Kept:
    rows: list[Row] = field(default_factory=list)
    missed: list[Message] = field(default_factory=list)
    """The inputs that got no row."""
    tried: int = 0
    at_once: int = 0
    """Inputs on which the first attempt was accepted."""
    reasons: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        lost = (self.reasons + self.faults).most_common(1)
        return (
            f"kept {len(self.rows):,} of {self.tried:,} inputs ({self.at_once / self.tried:.1%} at the first attempt)"
            + (f"; of the rest, most often: {lost[0][0]}" if lost else "")
        )


def keep_accepted(
    codec: Codec, prover: Any, inputs: Sequence[Message], attempts: int, key: str, state: PartialState | None = None
) -> Kept:
    """The first accepted transcript of each input, in the format of `codec`. The processes of `state` share them."""
    codec.system.total_soundness_error(attempts)  # or lies would be kept
    retries = Retries(attempts=attempts, retry="resample")  # a transcript has to be of the input as it is
    results: list[tuple[int, Row | str, bool, bool]] = []
    for index, tries in attempt_share(codec.system, prover, inputs, key, retries, state, "Sampling"):
        dialogue = tries.best
        row = dialogue.reason or _row(codec, prover, dialogue)
        results.append((index, row, tries.dialogues[0].accepted, dialogue.fault))
    kept = Kept(tried=len(inputs))
    for index, row, at_once, fault in sorted(gathered(results, state)):
        kept.at_once += at_once
        if isinstance(row, str):
            (kept.faults if fault else kept.reasons)[row] += 1
            kept.missed.append(inputs[index])
        else:
            kept.rows.append(row)
    return kept


def _row(codec: Codec, prover: Any, dialogue: Dialogue) -> Row | str:
    """With the prover's own working, if it writes this format. A text says why there is no row."""
    ours, theirs = codec.annotation, getattr(prover, "annotation", None)
    alike = type(theirs) is type(ours) and (
        isinstance(ours, Json) or ours.model_dump() == prover.annotation.model_dump()
    )
    try:
        texts = prover.turns(dialogue)[::2] if alike else list(map(as_text, codec.script(dialogue).turns[::2]))
        row = dialogue_row(codec, replayed_dialogue(codec, dialogue.input, texts, dialogue.key), texts)
    except Reject as rejection:
        return f"in the recipe's format, {rejection}"
    return row | {"turns": texts, "coins": dialogue.key} if codec.system.is_interactive else row


def write_dataset(
    recipe: Recipe,
    output: Path,
    samples: int,
    seed: int,
    workers: int,
    prover: str | None,
    attempts: int,
    **options: Any,
) -> Counter[str]:
    """`options` are those of `load`. Returns the faults, whose inputs have no rows."""
    if recipe.data.name_or_path and Path(expanduser(recipe.data.name_or_path)).resolve() == output.resolve():
        recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"name_or_path": None})})
    metadata, tokenizer, *_ = resolve_start(recipe)
    codec, faults = metadata.codec(tokenizer), Counter[str]()
    if recipe.data.mistakes and codec.system.is_interactive:
        raise SelfProveError(
            "Mistakes in an interactive proof cannot be saved. `selfprove train` makes them as it goes."
        )
    mistakes = Mistakes(recipe, codec) if recipe.data.mistakes else None
    with whole_folder(output) as draft:
        if metadata.distribution and not (prover or mistakes):
            save_transcripts(draft, metadata, tokenizer, samples, seed, workers)
        else:
            sources = {split: recipe_inputs(metadata, recipe.data, split, seed) for split in split_sizes(samples)}
            writer, rows = _prover(codec, prover, options), {}
            for split, size in split_sizes(samples).items():
                if split == "train" or getattr(sources[split], "rows", True):  # a small file may have none held out
                    kept = keep_accepted(codec, writer, sources[split].take(size), attempts, f"data/{seed}/{split}")
                    logger.info("%s: %s.", split.capitalize(), kept)
                    rows[split] = mistakes.added(kept.rows, f"mistakes/{seed}/{split}") if mistakes else kept.rows
                    faults += kept.faults
                if not rows["train"]:
                    raise SelfProveError(
                        f"There is nothing to save: {kept}. Try more --attempts, a stronger prover, or easier inputs."
                    )
            name = Path(prover).name if prover and is_path(prover) else prover
            save_rows(draft, metadata, tokenizer, rows, seed=seed, prover=name, attempts=attempts)
        write_card(draft)
    return faults


def _prover(codec: Codec, name: str | None, options: dict[str, Any]) -> Any:
    if name is None:
        return HonestProver(codec.system)
    return Guesser(codec.system) if name == GUESS else load(name, system=codec.system, **options).prover()
