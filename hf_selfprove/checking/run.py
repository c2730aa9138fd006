"""`check`: runs every test that the system's optional methods allow, and lists what could not be tested."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import isqrt
from random import Random
from typing import Any

from hf_selfprove.checking import honest, liars, small
from hf_selfprove.checking.hacks import check_reward
from hf_selfprove.checking.scoring import Case
from hf_selfprove.checking.trial import Flaw, LabelledClaim, Trial, time_limit
from hf_selfprove.data.claims import claim_columns, items_of, parse_input, with_proofs
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.row import FileRow, folded
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import NoReply, Reject
from hf_selfprove.proofs.provers import examples_of
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import MAX_SOUNDNESS_ERROR, ProofSystem, knows_answers
from hf_selfprove.proofs.workers import reusing_workers
from hf_selfprove.systems import Source, get_system

Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
_SUSPICIOUS = 50  # a verifier that accepts this many claims of dishonest provers, and rejects none, is reported
_LABELS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@reusing_workers()
def check(
    system: Source,
    *,
    file: Rows | None = None,
    claims: Rows | None = None,
    samples: int = 100,
    seed: int = 0,
    parameters: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Look for faults in a verifier, or for hacks of a reward function, before anyone trains on it.

    Args:
        system: The system's name, its Python file, its class, or your own object.
        file: Inputs of your own, with right answers if you have them. For a `RewardSystem`, rows of your dataset, with
            a right reply under `completion` if you have one.
        claims: Claims, each with `expect`: whether the verifier should accept it. Any other verdict is a fault.
        samples: How many inputs to draw from the system's samplers, and from `file`. All `claims` are tried.
        seed: Seeds the inputs, the wrong claims and the verifier's coins.
        parameters: The system's parameters, unless `system` is an instance.

    Returns:
        `dict`: What `selfprove check --json` prints. The verifier has passed only if `faults` is 0 and
        `soundness_tested` is true, which means that it was shown a claim that was known to be wrong. `tests` has each
        test's `name`, `runs` and `counterexample`, and `untested` says what could not be tested.
        For a `RewardSystem`, `review` has the replies that were paid and may or may not be right, `best_wrong` the
        most that a wrong reply earned, and `best_constant` the rate of the best reply that ignores the prompt.

    Raises:
        `SelfProveError`: If the system cannot be loaded, or a row of `file` or `claims` is malformed.

    Example:

    >>> wrong = {"input": {"a": 12, "b": 18}, "answer": 3, "proof": {"u": 1, "v": -1}, "expect": False}
    >>> report = check("gcd", claims=[wrong], samples=5)
    >>> report["faults"], report["soundness_tested"]
    (0, True)
    """
    if type(samples) is not int or samples < 1:
        raise SelfProveError(f"`samples=` is {samples!r}. Make it a whole number, 1 or more.")
    system = get_system(system, parameters)
    if isinstance(system, RewardSystem):
        return _check_reward(system, file, claims, samples, Random(seed))
    trial = Trial(system.once(), Random(seed))
    own: list[Mapping[str, Any]] = [] if file is None else list(_own_rows(system, file))
    labelled = [] if claims is None else list(_labelled(system, claims))
    trial.untested += _left_out(len(own), samples)
    own = trial.rng.sample(own, min(len(own), samples))
    examples, right = examples_of(system), [claim.row for claim in labelled if claim.expect]
    with trial.test("inputs"):
        _collect_inputs(trial, samples, [*examples, *own, *trial.rng.sample(right, min(len(right), samples))])
    with trial.test("labelled claims"):
        honest.labelled(trial, labelled, samples)
    with trial.test("completeness"):
        honest.completeness(trial, [*examples, *(row for row in own if "answer" in row)])
    with trial.test("random guesses"):
        liars.guesses(trial)
    tests: dict[str, Callable[[Trial], None]] = {
        "round trips": honest.round_trips,
        "fresh coins": honest.fresh_coins,
        "malformed messages": liars.malformed,
        "mutated claims": liars.mutated,
        "text answers": liars.text_answers,
        "replayed claims": liars.replayed,
        "small inputs": partial(small.small_inputs, samples=samples),
        "repeatability": honest.repeatability,
    }
    for name, test in tests.items():
        with trial.test(name):
            test(trial)
    for name in trial.system.cheaters():
        with trial.test(f"cheater: {name}"):
            liars.own_cheater(trial, name)
    with trial.test("rejections"):
        if trial.verdicts[True] >= _SUSPICIOUS and not trial.verdicts[False]:
            raise Flaw(
                f"The verifier accepted all {trial.verdicts[True]:,} well-formed claims. It rejects by raising Reject."
            )
    return {
        "system": system.name,
        "guarantee": system.guarantee,
        "inputs": len(trial.inputs),
        "faults": sum(test["counterexample"] is not None for test in trial.tests),
        "soundness_tested": trial.soundness_tested,
        "tests": trial.tests,
        "untested": [*_untested(system, trial), *trial.untested],
    }


def _check_reward(
    system: RewardSystem, file: Rows | None, claims: Rows | None, samples: int, rng: Random
) -> dict[str, Any]:
    if file is None and claims is None:
        raise SelfProveError("A reward function has no sampler, so give some of your rows as `file=`.")
    labelled = []
    for place, row in () if claims is None else _read(system, claims, [], "claims"):
        expect, x = _LABELS.get(str(row.get("expect")).strip().lower()), row["input"]
        if expect is None or "completion" not in x.columns:
            raise SelfProveError(f"{place}: a labelled reply needs a `completion`, and `expect` set to true or false.")
        labelled.append((Case(place, x), expect))
    cases = [case for case, expect in labelled if expect]
    if file is not None:
        cases = [Case(place, row["input"]) for place, row in _read(system, file, [], "file")]
    chosen = [cases[index] for index in sorted(rng.sample(range(len(cases)), min(len(cases), samples)))]
    return check_reward(system, chosen, labelled, _left_out(len(cases), samples))


def _left_out(rows: int, samples: int) -> list[str]:
    return [f"{rows - samples:,} of your {rows:,} inputs. More samples would take them in."] * (rows > samples)


def _read(system: ProofSystem, source: Rows, columns: list[str], argument: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row, with its input parsed and its place for messages. Skipping a malformed row could hide a fault."""
    name, place = f"`{argument}=`", ""
    if isinstance(source, str | os.PathLike):
        rows: Iterable[FileRow] = read_rows(name := os.fspath(source), columns, system)
    else:
        given = ({"input": row} if not isinstance(row, Mapping) else dict(row) for row in items_of(source))
        rows = (FileRow(number, row, unit="row") for number, row in enumerate(given, start=1))
    for row in rows:
        place = f"{name}, {row.unit} {row.number}"
        try:
            x = parse_input(system, row.data)
            assert isinstance(row.data, dict)
            (row,) = with_proofs(system, [row._replace(data=folded(dict(row.cells)) | row.data)])
            if isinstance(row.data, Reject):
                raise row.data
        except NoReply as fault:
            raise SelfProveError(f"{place}: {fault}") from None
        except Reject as rejection:
            raise SelfProveError(f"{place}: {rejection}. Mend the row, or take it out.") from None
        keys = "answer", "proof", *system.claim_type.fields_beside_answer(), "expect"
        yield place, {key: row.data[key] for key in keys if key in row.data} | {"input": x}
    if not place:
        raise SelfProveError(f"{name} has no rows. Add some, or leave it out.")


def _own_rows(system: ProofSystem, source: Rows) -> Iterator[Mapping[str, Any]]:
    for place, row in _read(system, source, list(system.input_type.model_fields), "file"):
        if "expect" in row:
            raise SelfProveError(f"{place} has `expect`, so these are labelled claims. Give them as `claims=`.")
        yield {"input": row["input"]} if row.get("answer") in (None, "") else row


def _labelled(system: ProofSystem, source: Rows) -> Iterator[LabelledClaim]:
    if system.rounds > 1 and not system.defines("prove"):
        raise SelfProveError(f"{system.name!r} has no `prove` to answer its challenges, so leave out `claims=`.")
    for place, row in _read(system, source, [*claim_columns(system), "expect"], "claims"):
        expect = _LABELS.get(str(row.pop("expect", "")).strip().lower())
        if expect is None or "answer" not in row:
            raise SelfProveError(f"{place}: a labelled claim needs an `answer`, and `expect` set to true or false.")
        yield LabelledClaim(place, row, expect)


def _collect_inputs(trial: Trial, samples: int, rows: Sequence[Mapping[str, Any]]) -> None:
    """Fill `trial.inputs` with draws, `rows`, and inputs near those. Small draws come first, for clear reports."""
    system, (least, default, _) = trial.system, trial.system.bounds
    samplers, bounds = list(system.samplers().values()), sorted({least, isqrt(least * default), default})
    for number in range(samples if samplers else 0):
        with time_limit():
            x = samplers[number % len(samplers)](trial.rng, bounds[number * len(bounds) // samples])
        if not isinstance(x, system.input_type):
            raise Flaw(f"A sampler gave no {system.input_type.__name__}.")
        trial.inputs.append(x)
    for row in rows:
        with suppress(Reject):  # `completeness` reports it
            trial.inputs.append(parse_input(system, row))
    tries = max(1, samples // max(1, len(trial.inputs)))
    near = [y for x in trial.inputs for y in liars.neighbours(trial, x, tries)]
    trial.inputs = list({x.model_dump_json(): x for x in [*trial.inputs, *near]}.values())


def _untested(system: ProofSystem, trial: Trial) -> Iterator[str]:
    """What could not be tested, each with what the system would need for it."""
    if not trial.soundness_tested:
        yield (
            "Soundness: no claim that the verifier was shown was known to be wrong. Add `is_right` (or `solve`, if an "
            "input has one answer) and a right claim to start from, or give labelled claims of which some are wrong."
        )
    if not trial.inputs:
        yield "Anything else: there are no inputs. Give a file of them, or add a sampler or `examples`."
    if not trial.proved:
        yield (
            "Round trips and lies, which start from an accepted claim. Add `examples`, `guess` or `prove`, or give a "
            "file with right answers."
        )
    if not system.defines("prove"):
        yield "Whether every right answer can be proved, which takes an honest prover, `prove`."
    if not knows_answers(system) and system.many_answers:
        yield "Whether an accepted answer is right, which takes `is_right`."
    elif not knows_answers(system):
        yield "Whether an accepted answer is right, which takes `solve`. Only two answers to one input would show."
    elif trial.unjudged:
        yield f"Whether {trial.unjudged:,} accepted answer(s) are right, since `is_right` or `solve` gave None."
    if system.input_type.private_names():
        yield "Edited and tiny inputs, for which the `Private` fields would be wrong. Give such inputs in a file."
    if system.soundness_error > 0 and not system.cheaters():
        yield "Lies that know the protocol, which take `cheaters`."
    if len(examples_of(system)) < len(system.examples):
        yield "Examples that were written for other parameters."
    if system.guarantee == ProofSystem.guarantee:
        yield "What acceptance means: the system states no `guarantee`."
    if (error := system.soundness_error) > MAX_SOUNDNESS_ERROR:
        yield f"Its use at the default limit: the soundness error, {error:g}, is above {MAX_SOUNDNESS_ERROR}."
