"""Choosing the verifier for a saved model or dataset. The caller decides, and the record has to agree."""

import json
import logging
import os
import reprlib
import shlex
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field

from hf_selfprove.config.metadata import Metadata, not_a_prover
from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.encoding.instructions import chat_annotation
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import (
    MAX_REPETITIONS,
    ProofSystem,
    RepeatedSystem,
    chosen_parameters,
    parameters_of,
    with_repetitions,
)
from hf_selfprove.settings import validated
from hf_selfprove.systems import Source, get_system, is_installed, recordable_class, saved_parameters, system_names

logger = logging.getLogger(__name__)


class _Repetitions(BaseModel):
    repetitions: int = Field(ge=1, le=MAX_REPETITIONS, strict=True)


def verifier_for(
    metadata: Metadata, source: Source | None, parameters: Mapping[str, Any] | None = None, of: str = "model"
) -> ProofSystem:
    """The system that the caller names, or else the installed one at its defaults. It has to match the record.

    The record chooses only the repetitions, if the caller does not, since they leave the statement as it is.
    `of` is what messages call the record's owner.
    """
    if source is None and not is_installed(metadata.system):
        raise _not_installed(metadata)
    if source is not None and metadata.annotation == "text" and issubclass(recordable_class(source), RewardSystem):
        return get_system(source, parameters)  # such a model answers prompts, which any reward function may score
    kind = _matching_class(metadata, metadata.system if source is None else source, of)
    try:
        system = get_system(source if isinstance(source, ProofSystem) else kind, parameters)
    except SelfProveError:
        if parameters or isinstance(source, ProofSystem):
            raise
        # A parameter has no default, so the error says which value the record has.
        raise _other_parameters(
            metadata, get_system(kind, metadata.parameters), "none were given", source, of
        ) from None
    if source is None and (difference := _other_code(metadata, system, of)):
        raise SelfProveError(f"{difference} To judge it by this one, name {metadata.system} with `system=`.")
    if parameters_of(system) != metadata.statement_parameters:
        recorded = validated(kind, metadata.parameters, "system.parameters")  # fills in newer defaults
        if recorded.model_dump(exclude={"repetitions"}) != system.model_dump(exclude={"repetitions"}):
            raise _other_parameters(metadata, recorded, f"the statement is of {_listed(system)}", source, of)
    if isinstance(system, RepeatedSystem) and not system.repetitions and metadata.parameters.get("repetitions"):
        return with_repetitions(system, validated(_Repetitions, metadata.parameters, "system.parameters").repetitions)
    return system


def described_system(metadata: Metadata, source: Source | None = None, of: str = "model") -> ProofSystem | None:
    """The system with the record's own parameters, to write a card from. It must never give a verdict.

    Without `source` it is the installed one, and None if the record was made with code that is not installed.
    """
    if source is not None:
        kind = _matching_class(metadata, source, of)
        return source if isinstance(source, ProofSystem) else get_system(kind, metadata.parameters)
    if not is_installed(metadata.system):
        return None
    kind = recordable_class(metadata.system)
    if metadata.verifier and metadata.verifier.package != Origin.of(kind).package:
        return None
    return get_system(kind, metadata.parameters)


def prover_metadata(
    tokenizer_config: Mapping[str, Any], source: Source | None, name: str, parameters: Mapping[str, Any] | None = None
) -> tuple[Metadata, ProofSystem]:
    """How to ask the model `name`, and who judges it. A prover has its own record, and any other is asked for JSON."""
    if metadata := Metadata.read(tokenizer_config):
        return metadata, verifier_for(metadata, source, parameters)
    if source is None:
        raise not_a_prover(name, " Or name a system with `system=`, and it is asked as a chat model.")
    kind = recordable_class(source)
    system = get_system(source if isinstance(source, ProofSystem) else kind, parameters)
    metadata = Metadata(
        system=system.name,
        parameters=saved_parameters(system),
        annotation=chat_annotation(system),
        options={},
        encoding="chat",
        bound=system.bounds[1],
        distribution={},
        closes_thought=True,
    )
    return metadata, system


def _matching_class(metadata: Metadata, source: Source, of: str) -> type[ProofSystem]:
    kind = recordable_class(source)
    if kind.name != metadata.system:
        raise SelfProveError(f"The {of} proves {metadata.system!r}, but {kind.name!r} was asked for. Use another {of}.")
    return kind


def _not_installed(metadata: Metadata) -> SelfProveError:
    if not metadata.verifier:
        return unknown("proof system", metadata.system, system_names())
    return SelfProveError(
        f"The proof system {metadata.system!r} is not installed. Its verifier is said to come from "
        f"{metadata.verifier}, and nothing is fetched for you. {metadata.verifier.advice}"
    )


def warn_of_other_code(metadata: Metadata, system: ProofSystem, of: str = "model") -> None:
    """Other code than the record's judges if the caller has named it. A script's code cannot be compared."""
    is_comparable = Origin() not in (Origin.of(type(system)), metadata.verifier or Origin())
    if is_comparable and not metadata.is_for_reward_function and (difference := _other_code(metadata, system, of)):
        logger.warning(difference)


def _other_code(metadata: Metadata, system: ProofSystem, of: str) -> str | None:
    here, recorded = Origin.of(type(system)), metadata.verifier or Origin()
    # The built-in verifiers prove the same statements in every release.
    if here.matches(recorded) or (here.is_built_in and (recorded.is_built_in or not metadata.verifier)):
        return None
    return f"The {of} was made with the verifier from {recorded}. The one here is from {here}."


def _other_parameters(
    metadata: Metadata, recorded: ProofSystem, difference: str, source: Source | None, of: str
) -> SelfProveError:
    found = f"The {of} was made for {_listed(recorded)}, and {difference}. To accept what it proves,"
    chosen = chosen_parameters(recorded)
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
    else:
        name = (source is not None and metadata.verifier and metadata.verifier.file) or metadata.system
    flags = [word for key, value in chosen.items() for word in ("--parameter", f"{key}={json.dumps(value)}")]
    return SelfProveError(
        f"{found} pass a system with the parameters {chosen!r}.",
        f"{found} give {shlex.join(['--system', name, *flags])}"
        + f", or in a recipe `system: {json.dumps({'name': name, 'parameters': chosen})}`.",
    )


def _listed(system: ProofSystem) -> str:
    return ", ".join(f"{key}={reprlib.repr(value)}" for key, value in parameters_of(system).items())
