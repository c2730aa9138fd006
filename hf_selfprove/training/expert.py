"""Expert iteration: rounds of sampling, and of SFT on what the verifier accepted. No solver takes part.

Round N keeps its transcripts in `kept-N` and its model in `round-N`, so a run resumes within a round.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from accelerate import PartialState

from hf_selfprove.config.recipe import Recipe
from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.config.settings import ExpertSettings, NewModelSettings, default_settings
from hf_selfprove.data.claims import parse_input
from hf_selfprove.data.rows import Row
from hf_selfprove.data.saving import save_rows, split_file
from hf_selfprove.data.user_datasets import input_source
from hf_selfprove.errors import SelfProveError
from hf_selfprove.models.start import load_start
from hf_selfprove.proofs.prompts import identity
from hf_selfprove.proofs.provers import Guesser
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.torch_backend import local_prover
from hf_selfprove.training.recipes import format_of
from hf_selfprove.training.repairs import check_repairable, keep_repaired
from hf_selfprove.training.sampling import GUESS, keep_accepted
from hf_selfprove.training.task import Task
from hf_selfprove.writing import whole_folder

logger = logging.getLogger(__name__)

INPUTS = 1000


def check(recipe: Recipe, task: Task) -> None:
    """Refuse what could not run, before the first round."""
    settings, system = recipe.own_settings(), task.codec.system
    system.total_soundness_error(settings.attempts * (1 + bool(settings.curriculum and system.defines("guess"))))
    if recipe.train_dataset:
        raise SelfProveError("Expert iteration makes its own transcripts. Give a file of inputs as data.inputs.")
    if not (recipe.model or system.defines("guess")):
        raise SelfProveError(
            f"Expert iteration needs a first prover that is accepted at times. Name one with model.name_or_path, or "
            f"give the system {system.name!r} a `guess`."
        )
    if settings.repairs:
        check_repairable(task.codec)
    task.inputs("train").take(1)
    if settings.curriculum:
        if settings.inputs:
            raise SelfProveError("A curriculum raises the sampler's bound, and data.inputs has none. Leave one out.")
        if settings.curriculum.bound < task.metadata.bound:
            raise SelfProveError(f"method.curriculum.bound is below the first bound, {task.metadata.bound}. Raise it.")
        system.check_bound(settings.curriculum.bound)


def train_rounds(
    recipe: Recipe, system: ProofSystem, output: Path, state: PartialState, train: Callable[[Recipe, Path], None]
) -> Path:
    """Returns the folder of the last round's model."""
    settings, bound = recipe.own_settings(), format_of(recipe, system)[0].bound
    curriculum = settings.curriculum
    # The format is fixed now, so it has to hold the largest inputs to come.
    widest, _ = format_of(recipe.with_settings(bound=curriculum.bound if curriculum else bound), system)
    not_for_sft = dict.fromkeys(["samples", *ExpertSettings.__annotations__])
    stage = replace(recipe, method="sft", hub=None).with_settings(
        annotation=widest.annotation, annotation_options=widest.options or None, **not_for_sft
    )
    for number in range(1, settings.rounds + 1):
        stage, kept, model = stage.with_settings(bound=bound), output / f"kept-{number}", output / f"round-{number}"
        if not DatasetFile.is_in(kept):
            _sample(settings, stage, system, number, output, state)
        train(replace(stage, train_dataset=str(kept.resolve())), model)
        of_the_first_model = dict.fromkeys(default_settings(NewModelSettings))
        stage = replace(stage, model=str(model.resolve()), lora=None).with_settings(**of_the_first_model)
        if curriculum and (record := DatasetFile.read(kept)) and (record.acceptance or 0) >= curriculum.threshold:
            bound = curriculum.after(bound)
    return model


def _sample(
    settings: ExpertSettings, stage: Recipe, system: ProofSystem, number: int, output: Path, state: PartialState
) -> None:
    """Saves the transcripts that the round will train on."""
    metadata, codec = format_of(stage, system)
    seed = stage.settings.get("seed", 0) * 10_000 + number
    prover: Any = Guesser(codec.system)
    if stage.model:
        model = load_start(stage.model, stage.own_settings(), state.device).eval()
        prover = local_prover(model.to(state.device), codec, settings.temperature)
    inputs = input_source(metadata, codec.annotation, "train", seed, settings.inputs).take(settings.samples or INPUTS)
    keep = keep_repaired if settings.repairs else keep_accepted
    kept = keep(codec, prover, inputs, settings.attempts, f"expert/{seed}", state)
    size = f" up to {metadata.bound}" if metadata.distribution else ""
    logger.info("Round %d of %d, on inputs%s: %s.", number, settings.rounds, size, kept)
    rows, earlier = kept.rows, DatasetFile.read(output / f"kept-{number - 1}")
    if earlier and earlier.format.bound < metadata.bound and kept.missed and codec.system.defines("guess"):
        # A model may be right on none of the larger inputs, since they bring words that it has never written.
        guessed = keep(codec, Guesser(codec.system), kept.missed, settings.attempts, f"guess/{seed}", state)
        logger.info("The bound is new, so the other inputs got guesses: %s.", guessed)
        rows = rows + guessed.rows
    if settings.inputs and number > 1:
        rows = _with_earlier(codec.system, rows, output / f"kept-{number - 1}")
    if not rows:
        raise SelfProveError(
            f"Round {number} has nothing to learn from: {kept}. Raise method.attempts or data.samples, or take easier "
            "inputs, smaller steps or a stronger prover."
        )
    if state.is_main_process:
        facts = {"prover": "the model" if stage.model else GUESS, "acceptance": kept.at_once / kept.tried}
        with whole_folder(output / f"kept-{number}") as draft:
            save_rows(draft, metadata, codec, {"train": rows}, seed=seed, attempts=settings.attempts, **facts)
    state.wait_for_everyone()


def _with_earlier(system: ProofSystem, rows: list[Row], earlier: Path) -> list[Row]:
    """A file's inputs are few, so one that was proved once keeps that transcript until it gets a newer one."""
    merged = {}
    for row in [*pq.read_table(earlier / split_file("train")).to_pylist(), *rows]:
        x = parse_input(system, row)
        merged[identity(x)] = row | {"input": x.model_dump(), **system.claim_type.parse(row).answer_and_proof()}
    return list(merged.values())
