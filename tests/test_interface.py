"""docs/reference.md lists what stays supported. A name cannot come or go unless that page changes with it."""

import inspect
import re

import pytest
import typer
from helpers import ROOT, TINY

import hf_selfprove
from hf_selfprove.cli.app import app
from hf_selfprove.config import loading, sweep
from hf_selfprove.config.audit import AuditFile
from hf_selfprove.config.codecs import annotations_of
from hf_selfprove.config.recipe import METHODS, NESTED, HubSection, Recipe
from hf_selfprove.config.settings import Curriculum
from hf_selfprove.hub import builtin_models
from hf_selfprove.proving.openai_client import Traffic
from hf_selfprove.proving.verified import Options
from hf_selfprove.systems import get_system, system_names

PAGE = (ROOT / "docs/reference.md").read_text()


def table(heading):
    """The first name in each row of a section, and the names in its second cell."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| [^|`]*`([^`]+)`[^|]*\|([^|]*)\|", section, flags=re.MULTILINE)
    return {name: re.findall(r"`([^`]+)`", cell) for name, cell in rows}


def arguments(function):
    names = []
    for parameter in inspect.signature(function).parameters.values():
        names += ["*"] * (parameter.kind == parameter.KEYWORD_ONLY and "*" not in names)
        names.append(str(parameter.replace(annotation=parameter.empty)))
    return names


def keys(*layouts):
    """By section, for a recipe of any of these methods."""
    found = {"top": {"trainer"}}
    for key in (key for layout in layouts for key in layout.keys):
        section, _, name = key.partition(".")
        found["top"].add(section)
        if name:
            found.setdefault(section, set()).add(name)
    return found


def sets_in(heading):
    return {name: set(names) for name, names in table(heading).items()}


def test_the_python_names():
    names = {name: getattr(hf_selfprove, name) for name in hf_selfprove.__all__}
    assert table("Functions") == {name: arguments(value) for name, value in names.items() if inspect.isfunction(value)}
    assert table("Classes").keys() == {name for name, value in names.items() if inspect.isclass(value)}
    pipeline = hf_selfprove.load("builtin:gcd")
    for name, members in table("Classes").items():
        owner = pipeline if name == "SelfProvingPipeline" else names[name]
        declared = {key for kind in inspect.getmro(names[name]) for key in vars(kind).get("__annotations__", ())}
        assert [member for member in members if member not in declared and not hasattr(owner, member)] == []
    assert table("Options of the pipeline") == {
        "load": list(Options.model_fields),
        "base_url": list(Traffic.model_fields),
    }


@pytest.mark.parametrize(
    ("heading", "methods"),
    [
        ("Settings of the trainers", ["RLVF", "Transcript", "VerifierGRPO", "VerifierPPO"]),
        ("Settings without an exact verifier", ["Checkability", "Markovian"]),
    ],
)
def test_the_trainers(heading, methods):
    section, own = " ".join(PAGE.partition(f"\n## {heading}\n")[2].partition("\n|")[0].split()), {}
    for method in methods:
        kind = getattr(hf_selfprove, f"{method}Config")
        stock = next(base for base in kind.__mro__ if base.__module__.startswith("trl."))
        own[kind.__name__] = inspect.signature(kind).parameters.keys() - inspect.signature(stock).parameters.keys()
        taken = list(inspect.signature(getattr(hf_selfprove, f"{method}Trainer")).parameters)
        assert ", ".join(f"`{each}`" for each in taken if each not in ("kwargs", "reward_funcs")) in section
        assert "reward_funcs" not in taken or "`reward_funcs`" in section
    shared = set.intersection(*own.values())
    assert sets_in(heading) == {"all": shared} | {name: own[name] - shared for name in own}


def test_the_commands():
    commands = typer.main.get_command(app).commands
    spelled = {name: [each.opts[0] for each in command.params] for name, command in commands.items()}
    assert table("Commands") == {
        name: [o if o[0] == "-" else o.upper() for o in opts] for name, opts in spelled.items()
    }


def test_the_recipe_keys():
    shared = keys(*(layout for name, layout in METHODS.items() if Recipe(name).trains_prover))
    fixed = {"method.curriculum": set(Curriculum.model_fields), "hub": set(HubSection.model_fields)}
    assert sets_in("Keys of a recipe") == shared | fixed
    assert table("Keys of stages and sweeps") == {
        "stages": list(loading._Stage.model_fields),
        "sweep": list(sweep._File.model_fields),
    }
    nested = {name: keys(layout)["top"] for name, layout in NESTED.items()}
    game = keys(METHODS["checkability"]) | {name: nested[name] for name in ("warm_up", "verifier")}
    markovian = keys(METHODS["markovian"]) | {"reader": nested["reader"] - {"trainer"}}  # it has only its warm-up's
    assert sets_in("Keys of checkability") == {name: own for name, own in game.items() if own != shared.get(name)}
    assert sets_in("Keys of markovian") == {name: own for name, own in markovian.items() if own != game.get(name)}


def test_the_systems_and_models():
    systems = {name: get_system(name) for name in system_names()}
    assert table("Systems and their parameters") == {name: list(type(it).model_fields) for name, it in systems.items()}
    assert table("Annotations and their options") == {
        f"{'any' if name in ('fields', 'json', 'trace', 'readable-trace') else system.name}/{name}": [
            k for k in kind.model_fields if k != "system"
        ]
        for system in systems.values()
        for name, kind in annotations_of(system).items()
    }
    assert set(re.findall(r"`(builtin:[\w-]+)`", PAGE)) == builtin_models().keys()


def test_the_json(cli, tmp_path):
    printed = {
        "prove": cli("prove", 12, 18, "--json").records[0],
        "verify": cli("verify", "gcd", 12, 18, 6, -1, 1, "--json").records[0],
        "eval": cli("eval", "--samples", 2, "--json").records[0],
        "audit": AuditFile.model_fields,
        "train": hf_selfprove.train("gcd/quickstart", tmp_path, TINY),
        "check": cli("check", "gcd", "--samples", 2, "--json").records[0],
    }
    assert table("Keys of the JSON") == {name: list(record) for name, record in printed.items()}
