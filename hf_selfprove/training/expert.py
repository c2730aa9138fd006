"""Expert iteration: rounds of sampling, and of SFT on what the verifier accepted. No solver takes part.

Round N keeps its transcripts in `kept-N` and its model in `round-N`, so a run resumes within a round.
"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from accelerate import PartialState

from hf_selfprove.config.codecs import codec_of
from hf_selfprove.config.recipe import MethodSection, ModelSection, Recipe
from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.data.inputs import recipe_inputs
from hf_selfprove.data.rows import Row
from hf_selfprove.data.saving import save_rows, split_file
from hf_selfprove.errors import SelfProveError
from hf_selfprove.models.start import Start, StartModel
from hf_selfprove.proofs.provers import Guesser
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.torch_backend import local_prover
from hf_selfprove.training.recipes import resolve_start
from hf_selfprove.training.repairs import check_repairable, keep_repaired
from hf_selfprove.training.sampling import GUESS, keep_accepted
from hf_selfprove.writing import whole_folder

logger = logging.getLogger(__name__)

NAME = "expert-iteration"
INPUTS = 1000


def check(recipe: Recipe, start: Start) -> None:
    """Refuse what could not run, before the first round."""
    method, metadata, system = recipe.method, start.metadata, start.system
    system.total_soundness_error(method.attempts * (1 + bool(method.curriculum and system.defines("guess"))))
    if recipe.data.name_or_path:
        raise SelfProveError("Expert iteration makes its own transcripts. Give a file of inputs as data.inputs.")
    if not (recipe.model.name_or_path or system.defines("guess")):
        raise SelfProveError(
            f"Expert iteration needs a first prover that is accepted at times. Name one with model.name_or_path, or "
            f"give the system {system.name!r} a `guess`."
        )
    if method.repairs:
        check_repairable(codec_of(metadata, system, start.tokenizer))
    recipe_inputs(metadata, system, recipe.data, "train").take(1)
    if method.curriculum:
        if recipe.data.inputs:
            raise SelfProveError("A curriculum raises the sampler's bound, and data.inputs has none. Leave one out.")
        if method.curriculum.bound < metadata.bound:
            raise SelfProveError(f"method.curriculum.bound is below the first bound, {metadata.bound}. Raise it.")
        system.check_bound(method.curriculum.bound)


def train_rounds(
    recipe: Recipe, system: ProofSystem, output: Path, state: PartialState, train: Callable[[Recipe, Path], None]
) -> Path:
    """Returns the folder of the last round's model."""
    method, curriculum = recipe.method, recipe.method.curriculum
    bound = resolve_start(recipe, system).metadata.bound
    # The format is fixed now, so it has to hold the largest inputs to come.
    widest = resolve_start(_with(recipe, data={"bound": curriculum.bound if curriculum else bound}), system).metadata
    stage = _with(recipe, format={"annotation": widest.annotation, "options": widest.options}, data={"samples": None})
    sft = MethodSection(global_batch_size=method.global_batch_size, muon_learning_rate=method.muon_learning_rate)
    stage = stage.model_copy(update={"method": sft, "hub": None})
    for number in range(1, method.rounds + 1):
        stage, kept, model = _with(stage, data={"bound": bound}), output / f"kept-{number}", output / f"round-{number}"
        if not DatasetFile.is_in(kept):
            _sample(recipe, stage, resolve_start(stage, system), number, output, state)
        train(_with(stage, data={"name_or_path": str(kept.resolve())}), model)
        trained = ModelSection(name_or_path=str(model.resolve()))
        stage, record = stage.model_copy(update={"model": trained, "lora": None}), DatasetFile.read(kept)
        if curriculum and record and (record.acceptance or 0) >= curriculum.threshold:
            bound = curriculum.after(bound)
    return model


def _sample(recipe: Recipe, stage: Recipe, start: Start, number: int, output: Path, state: PartialState) -> None:
    method = recipe.method
    codec, seed = (
        codec_of(start.metadata, start.system, start.tokenizer),
        recipe.trainer.get("seed", 0) * 10_000 + number,
    )
    prover: Any = Guesser(codec.system)
    if stage.model.name_or_path:
        model = StartModel(stage.model).load(state.device, start.tokenizer).eval()
        prover = local_prover(model.to(state.device), codec, method.temperature)
    inputs = recipe_inputs(start.metadata, start.system, stage.data, "train", seed).take(recipe.data.samples or INPUTS)
    keep = keep_repaired if method.repairs else keep_accepted
    kept = keep(codec, prover, inputs, method.attempts, f"expert/{seed}", state)
    size = f" up to {start.metadata.bound}" if start.metadata.distribution else ""
    logger.info("Round %d of %d, on inputs%s: %s.", number, method.rounds, size, kept)
    rows, earlier = kept.rows, DatasetFile.read(output / f"kept-{number - 1}")
    if earlier and earlier.format.bound < start.metadata.bound and kept.missed and codec.system.defines("guess"):
        # A model may be right on none of the larger inputs, since they bring words that it has never written.
        guessed = keep(codec, Guesser(codec.system), kept.missed, method.attempts, f"guess/{seed}", state)
        logger.info("The bound is new, so the other inputs got guesses: %s.", guessed)
        rows = rows + guessed.rows
    if stage.data.inputs and number > 1:
        rows = _with_earlier(codec.system, rows, output / f"kept-{number - 1}")
    if not rows:
        raise SelfProveError(
            f"Round {number} has nothing to learn from: {kept}. Raise method.attempts or data.samples, or take easier "
            "inputs, smaller steps or a stronger prover."
        )
    if state.is_main_process:
        facts = {"prover": "the model" if stage.model.name_or_path else GUESS, "acceptance": kept.at_once / kept.tried}
        with whole_folder(output / f"kept-{number}") as draft:
            save_rows(
                draft,
                start.metadata,
                start.system,
                start.tokenizer,
                {"train": rows},
                seed=seed,
                attempts=method.attempts,
                **facts,
            )
    state.wait_for_everyone()


def _with_earlier(system: ProofSystem, rows: list[Row], earlier: Path) -> list[Row]:
    """A file's inputs are few, so one that was proved once keeps that transcript until it gets a newer one."""
    merged = {}
    for row in [*pq.read_table(earlier / split_file("train")).to_pylist(), *rows]:
        x = system.input_type.parse(row["input"])
        merged[x.model_dump_json()] = row | {"input": x.model_dump(), **system.claim_type.parse(row).model_dump()}
    return list(merged.values())


def _with(recipe: Recipe, **sections: dict[str, Any]) -> Recipe:
    return recipe.model_copy(
        update={name: getattr(recipe, name).model_copy(update=changes) for name, changes in sections.items()}
    )
