"""The report of `check`, printed for a person."""

import json
from typing import Any

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.fields import plain

_MAX_REPLY, _MAX_CALL = 200, 1000  # characters
_INDENT = " " * 11


def print_check(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json_of(result))
        return
    _say(f"{result['system']}, on {result['inputs']} inputs: {result['guarantee']}")
    review = {each["test"]: each for each in result.get("review", ())}
    for test in result["tests"]:
        if found := test["counterexample"]:
            _say(f"  FAILED {test['name']}: {found['fault']}")
            (_print_reply if "call" in found else _print_dialogue)(found)
        elif found := review.get(test["name"]):
            _say(f"  REVIEW {test['name']}: {found['finding']}")
            _print_reply(found)
        else:
            runs = "1 run" if test["runs"] == 1 else f"{test['runs']:,} runs"
            _say(f"  ok     {test['name']} ({runs})")
    if best := result.get("best_wrong"):
        _say(f"  A reply known to be wrong earned at most {best['score']:g} (threshold {result['threshold']:g}).")
        _print_reply(best, with_probe=True)
    if best := result.get("best_constant"):
        figures = f"is paid in full on {best['rate']:.1%} of the rows, and earns {best['mean_score']:.3g} on average"
        _say(f"  The best constant reply that was tried, {_cut(repr(best['reply']), _MAX_REPLY)}, {figures}.")
    for gap in result["untested"]:
        _say(f"  Not tested: {gap}")
    if review:
        print(f"{len(review)} finding(s) need your review: a reply that was paid may be another right answer.")
    if result["faults"]:
        print(f"{result['faults']} test(s) found a fault.")
    elif result["soundness_tested"]:
        print("No fault was found. That is evidence, and no proof: only an argument covers every input and prover.")


def require_tested(result: dict[str, Any]) -> None:
    if result["soundness_tested"]:
        return
    if "threshold" in result:
        raise SelfProveError(
            "Soundness is untested: no reply earned more than another. Give some rows a right reply under `completion`."
        )
    raise SelfProveError(
        "Soundness is untested: no test could tell that an accepted answer is wrong. Give the system `solve` or "
        "`is_right` and some inputs, or give wrong claims with --claims."
    )


def _print_dialogue(found: dict[str, Any]) -> None:
    said = [(("prover", "verifier")[turn % 2], message) for turn, message in enumerate(found["dialogue"])]
    if found["input"]:
        said.insert(0, ("input", found["input"]))
    for label, data in said:
        print(f"{_INDENT}{label + ':':<9} {json_of(data)}")


def _print_reply(found: dict[str, Any], with_probe: bool = False) -> None:
    score = "no score" if found["score"] is None else f"score {found['score']:g}"
    notes = [found["probe"]] * with_probe + [found["place"], score]
    _say(f"{_INDENT}reply: {_cut(repr(found['reply']), _MAX_REPLY)}  ({'; '.join(notes)})")
    _say(f"{_INDENT}call:  {_cut(found['call'], _MAX_CALL)}")


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... (--json has all of it)"


def _say(line: str) -> None:
    """Escapes control characters, so that a row's text or an error's message cannot steer the terminal."""
    print("".join(each if each.isprintable() else repr(each)[1:-1] for each in line))


def json_of(data: object) -> str:
    return json.dumps(data, default=lambda value: str(plain(value)))
