"""`selfprove check`: every test that a system's parts allow, and a list of those that they do not."""

from collections.abc import Mapping, Sequence
from math import isqrt
from random import Random
from typing import Any

from hf_selfprove.checking import honest, liars
from hf_selfprove.checking.trial import Found, Trial, time_limit
from hf_selfprove.data.claims import parse_input
from hf_selfprove.proofs.examples import examples_of
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import MAX_SOUNDNESS_ERROR, ProofSystem

_ENOUGH = 50  # verdicts, for it to be odd that none is a rejection


def check(
    system: ProofSystem,
    samples: int,
    seed: int,
    inputs: Sequence[Message] = (),
    claims: Sequence[Mapping[str, Any]] = (),
) -> dict[str, Any]:
    """`inputs` and right `claims` are the user's own, and join those of the system's samplers and examples."""
    trial = Trial(system.once(), Random(seed))
    claims = [*examples_of(system), *trial.rng.sample(claims, min(len(claims), samples))]
    with trial.test("inputs"):
        _gather(trial, samples, inputs, claims)
    with trial.test("completeness"):
        honest.completeness(trial, claims)
    with trial.test("random guesses"):
        liars.guesses(trial)
    for name, test in {
        "round trips": honest.round_trips,
        "fresh coins": honest.fresh_coins,
        "malformed messages": liars.malformed,
        "mutated claims": liars.mutated,
        "replayed claims": liars.replayed,
        "repeatability": honest.own_coins,
    }.items():
        with trial.test(name):
            test(trial)
    for name in trial.system.cheaters():
        with trial.test(f"cheater: {name}"):
            liars.own_cheater(trial, name)
    with trial.test("rejections"):
        if trial.verdicts[True] >= _ENOUGH and not trial.verdicts[False]:
            raise Found(
                f"The verifier accepted all {trial.verdicts[True]:,} well-formed claims. It rejects by raising Reject."
            )
    return {
        "system": system.name,
        "guarantee": system.guarantee,
        "inputs": len(trial.inputs),
        "faults": sum(test["counterexample"] is not None for test in trial.tests),
        "tests": trial.tests,
        "untested": [*_gaps(system, trial), *trial.untested],
    }


def _gather(trial: Trial, samples: int, inputs: Sequence[Message], claims: Sequence[Mapping[str, Any]]) -> None:
    """Small inputs first, since they make the clearest counterexamples."""
    system, (least, default, _) = trial.system, trial.system.bounds
    samplers, bounds = list(system.samplers().values()), sorted({least, isqrt(least * default), default})
    for number in range(samples if samplers else 0):
        with time_limit():
            x = samplers[number % len(samplers)](trial.rng, bounds[number * len(bounds) // samples])
        if not isinstance(x, system.input_type):
            raise Found(f"A sampler gave no {system.input_type.__name__}.")
        trial.inputs.append(x)
    trial.inputs += trial.rng.sample(inputs, min(len(inputs), samples))
    for claim in claims:
        try:
            trial.inputs.append(parse_input(system, claim))
        except Reject:  # `completeness` reports it
            continue
    tries = max(1, samples // max(1, len(trial.inputs)))
    near = [y for x in trial.inputs for y in liars.neighbours(trial, x, tries)]
    trial.inputs = list({x.model_dump_json(): x for x in [*trial.inputs, *near]}.values())


def _gaps(system: ProofSystem, trial: Trial) -> list[str]:
    has_reference = system.defines("is_right") or (system.defines("solve") and not system.many_answers)
    gaps = {
        "Anything: there are no inputs. Give --file, or add a sampler or `examples`.": not trial.inputs,
        "Round trips and lies, which start from an accepted claim. Add `examples`, `guess` or `prove`, or give a "
        "--file with answers.": not trial.proved,
        "Whether every right answer can be proved, which takes an honest prover, `prove`.": not system.defines("prove"),
        "Whether an accepted answer is right, which takes `is_right`.": system.many_answers and not has_reference,
        "Whether an accepted answer is right, which takes `solve`. Only two answers to one input would show.": not (
            system.many_answers or has_reference
        ),
        "Lies that know the protocol, which take `cheaters`.": system.soundness_error > 0 and not system.cheaters(),
        "Examples that were written for other parameters.": len(examples_of(system)) < len(system.examples),
        "What acceptance means: the system states no `guarantee`.": system.guarantee == ProofSystem.guarantee,
        f"Its use at the default limit: the soundness error, {system.soundness_error:g}, is above "
        f"{MAX_SOUNDNESS_ERROR}.": system.soundness_error > MAX_SOUNDNESS_ERROR,
    }
    return [gap for gap, holds in gaps.items() if holds]
