"""The program on a model's card, which loads the model with its verifier and asks it one question."""

import inspect
import keyword
import sys
from pathlib import Path
from types import FunctionType
from typing import Any

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import ProofSystem, chosen_parameters

_ANY_ROW = "  # put a whole row of your dataset here, with a prompt of text or of messages as in training"


def usage_snippet(model: str, metadata: Metadata, system: ProofSystem | None, row: dict[str, Any] | None) -> str:
    """`model` is the source of the arguments that name the model, and `row` is an input that it reads."""
    setup, verifier = _naming_the_system(metadata, system)
    comment, shown = "", 'record["answer"] if record["verified"] else record["reason"]'
    if metadata.is_for_reward_function:
        comment = "  # add any other columns that the function reads" if row else _ANY_ROW
        row = {"prompt": (row or {}).get("prompt", "...")}
        shown = 'record["claimed"], record["score"], record["reason"], sep="\\n"'
    elif row is None:
        row = {} if system is None else dict.fromkeys(system.input_type.model_fields, "...")
        comment = "  # fill in an input of yours"
    elif hidden := system.input_type.private_names() if system else ():
        row = row | dict.fromkeys(hidden, "...")
        comment = f"  # fill in what only the verifier sees: {', '.join(hidden)}"
    return (
        f"import hf_selfprove\n{setup}\n"
        f"prover = hf_selfprove.load({model}, {verifier})\n"
        f"record = prover({_literal(row)}){comment}\n"
        f"print({shown})"
    )


def _naming_the_system(metadata: Metadata, system: ProofSystem | None) -> tuple[str, str]:
    """The lines that have to come before `load`, and its arguments."""
    if system is None:
        origin, parameters = metadata.verifier, metadata.statement_parameters
    else:
        origin, parameters = Origin.of(type(system)), chosen_parameters(system)
    given = f", parameters={_literal(parameters)}" if parameters else ""
    if origin is None or origin.package:
        return "", f"system={_literal(metadata.system)}{given}"
    if origin.file:  # the record has a file's name without its odd characters
        file = origin.file if system is None else Path(str(sys.modules[type(system).__module__].__file__)).name
        return "", f"system={_literal(file)}{given}"
    if metadata.is_for_reward_function:
        return _naming_the_function(metadata, system)
    name = _class_name(metadata.system) if system is None else type(system).__name__
    argument = f"system={name}{given}" if parameters else f"system={name}()"
    if system is not None and _is_importable(type(system)):
        return f"from {type(system).__module__} import {name}\n", argument
    return f"\n# Define the class {name} here, as in the script that trained this model.", argument


def _naming_the_function(metadata: Metadata, system: ProofSystem | None) -> tuple[str, str]:
    """As `_naming_the_system`, for a `RewardSystem` that a script has made."""
    function = type(system).reward_func if isinstance(system, RewardSystem) else None
    name = function.__name__ if inspect.isfunction(function) else metadata.system.replace("-", "_")
    name = name if name.isidentifier() and not keyword.iskeyword(name) else "reward_func"
    options = f"threshold={_literal(metadata.parameters.get('threshold'))}"
    if timeout := getattr(system, "verify_timeout", None):
        options += f", verify_timeout={timeout}"
    argument = f"system=hf_selfprove.RewardSystem({name}, {options})"
    if inspect.isfunction(function) and _is_importable(function):
        return f"from {function.__module__} import {name}\n", argument
    return f"\n# Define the function {name} here, as in the script that trained this model.", argument


def _class_name(name: str) -> str:
    """The class that a system's name comes from by default: `ShortestPath` for shortest-path."""
    words = "".join(word.capitalize() for word in name.split("-"))
    return words if words.isidentifier() else f"System{words}"


def _is_importable(kind: type | FunctionType) -> bool:
    """What a script, a notebook or a function defines is not."""
    module = sys.modules.get(kind.__module__)
    is_script = kind.__module__ in ("__main__", "__mp_main__") or not getattr(module, "__file__", None)
    return not is_script and getattr(module, kind.__name__, None) is kind


def _literal(data: object) -> str:
    """Python source for plain data, in double quotes where that is safe."""
    text = repr(data)
    return text if '"' in text or "\\" in text else text.replace("'", '"')
