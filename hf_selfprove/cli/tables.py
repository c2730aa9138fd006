"""Evaluations, audits, sweeps, studies, traces and systems, printed for a person."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from hf_selfprove.cli.checks import json_of
from hf_selfprove.config.audit import AuditFile
from hf_selfprove.config.codecs import annotations_of
from hf_selfprove.config.study import StudyFile
from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.distributions import distributions_of
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.publishing.state import DECODINGS, Setting
from hf_selfprove.systems import get_system, system_names
from hf_selfprove.tracing import subset
from hf_selfprove.tracing.annotation import Line, quoted
from hf_selfprove.tracing.layout import Layout

_MAX_ROWS = 6  # in each of an audit's tables
_MAX_CELL = 120  # characters


def print_evaluation(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    console = Console(markup=False, highlight=False)
    size = f" up to {result['bound']}" if result.get("bound") else ""
    source = result.get("file") or f"{result['split']} split, {result['distribution']}{size}"
    decoding = f"temperature {result['temperature']:g}" if result["temperature"] else result["decoding"]
    if result["attempts"] > 1:
        decoding += f", up to {result['attempts']} attempts by {result['retry']}"
    counts = f"{result['samples']} samples, {result['distinct_inputs']} distinct"
    console.print(f"{source}: {counts}, {decoding}\n", soft_wrap=True)
    _print_figures(console, result)
    if varied := result.get("varied"):
        rate = _rate(varied, "verifiability")
        console.print(f"  {'varied':<14} {rate} of {varied['samples']:,} smaller or patterned inputs", soft_wrap=True)
    if result["tokens_written"]:  # a server need not count them
        console.print(
            f"  {'tokens a row':<14} {result['tokens_read']:,.1f} read, {result['tokens_written']:,.1f} written"
        )
    for label, count in ("faults", sum(result["faults"].values())), ("malformed", len(result["malformed"])):
        if count:
            console.print(f"  {label:<14} {count:,} of the {result['samples']:,} rows, counted as not verified")
    if wrong := result["wrong_answers_verified"]:
        cause = "the verifier is unsound" if result["unsound"] else "its soundness error can explain that"
        console.print(f"  {'wrong answers':<14} {wrong:,} accepted by the verifier: {cause}", soft_wrap=True)
    if sampling := result.get("sampling"):
        _print_sampling(console, sampling)
    if "score" in result:
        console.print("\nVerified means that the score reaches the threshold. A score is no proof.")
    if "against" in result:
        _print_comparison(console, result, result["against"])
    if not result["split"]:  # the rows of a file, from all splits
        _print_held_out(console, result)
    if (constant := result["constant_answer_correctness"]) is not None:
        console.print(f"\nBrackets are 95% intervals. The best constant answer is right on {constant:.1%}.")
    if result["attempts"] > 1:
        _print_attempts(console, result)
    for key, heading in ("reasons", "reason for rejection"), ("first_wrong_lines", "first wrong line"):
        if result[key]:
            console.print(_table([heading, "samples"], [[label, str(n)] for label, n in result[key].items()]))
    for name, groups in result["breakdown"].items():
        rows = [
            [label, str(group["samples"]), _rate(group, "verifiability"), _rate(group, "correctness")]
            for label, group in groups.items()
        ]
        console.print(_table([name, "samples", "verifiability", "correctness"], rows))


def _figures(rates: dict[str, Any]) -> dict[str, str]:
    """Each figure with its interval, by its label. A reward function has no correctness and no agreement."""
    figures = {name: _rate(rates, name) for name in (["verifiability"] if "score" in rates else rates["intervals"])}
    if "score" in rates:
        figures["mean score"] = _estimate(rates["score"], rates["intervals"]["score"], ".3f")
    for k, each in rates.get("pass_at", {}).items():
        figures[f"pass@{k}"] = _estimate(each["value"], each["interval"])
    return figures


def _print_figures(console: Console, rates: dict[str, Any]) -> None:
    errors = {f"pass@{k}": each["soundness_error"] for k, each in rates.get("pass_at", {}).items()}
    for label, text in _figures(rates).items():
        note = f", soundness error {errors[label]:.2g}" if errors.get(label) else ""
        console.print(f"  {label:<14} {text}{note}")


def _print_sampling(console: Console, sampling: dict[str, Any]) -> None:
    heat = f"temperature {sampling['temperature']:g}" if sampling["temperature"] else "the server's own temperature"
    line = f"\npass@k is from further replies, {sampling['num_generations']:,} to each input, at {heat}."
    if faults := sum(sampling["faults"].values()):
        line += f" {faults:,} got no verdict, and count as not verified."
    if wrong := sampling["wrong_answers_verified"]:
        line += f" The verifier accepted {wrong:,} wrong answer(s) among them."
    console.print(line, soft_wrap=True)


def _print_comparison(console: Console, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    difference = ours["difference"]
    test = difference["verifiability"]
    gaps = {"verifiability": test, "mean score": difference.get("score")}
    gaps |= {f"pass@{k}": gap for k, gap in difference.get("pass_at", {}).items()}
    rows, others = [], _figures(theirs)
    for label, gap in gaps.items():
        if gap:
            form = "+z.3f" if label == "mean score" else "+z.2%"
            rows.append([label, others[label], _estimate(gap["value"], gap["interval"], form)])
    console.print(_table(["", "--against", "--model is ahead by"], rows))
    console.print(
        f"{test['wins']:,} input(s) are verified only with --model, and {test['losses']:,} only with --against. "
        f"McNemar's exact test gives p = {test['p_value']:.2g}.",
        soft_wrap=True,
    )
    if faults := sum(theirs.get("faults", {}).values()):
        console.print(f"With --against, {faults:,} row(s) got no verdict, and count as not verified.", soft_wrap=True)


def _print_held_out(console: Console, result: dict[str, Any]) -> None:
    if not (held_out := result["held_out"]):
        console.print(
            "\nNo row counts as held out: all fall in the train split, or the system's `canonical` does not split "
            "them as in training. A trained model may have seen them.",
            soft_wrap=True,
        )
    elif trained := result["samples"] - held_out["samples"]:
        console.print(
            f"\n{trained:,} row(s) fall in the train split, so a trained model may have seen them. "
            f"On the {held_out['samples']:,} held out:\n",
            soft_wrap=True,
        )
        _print_figures(console, held_out)
        if "against" in result:
            _print_comparison(console, held_out, result["against"]["held_out"])


def _print_attempts(console: Console, result: dict[str, Any]) -> None:
    forms = {
        "attempts": "d",
        "verifiability": ".2%",
        "standing": ".2%",
        "tokens_read": ",.1f",
        "tokens_written": ",.1f",
    }
    if result["critic_accuracy"] in (None, 1):  # with an exact critic, this column equals verifiability
        del forms["standing"]
    else:
        console.print(f"The critic agrees with the verifier on {result['critic_accuracy']:.1%} of the attempts.")
    rows = [[format(point[key], form) for key, form in forms.items()] for point in result["by_attempt"]]
    console.print(_table([key.replace("_", " ") for key in forms], rows))


def print_audit(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    audit, console = AuditFile.model_validate(result), Console(markup=False, highlight=False)
    console.print("\n".join(audit.summary()), soft_wrap=True)
    fault = "wrong answers" if audit.wrong_answers else "failures"
    console.print(f"\nThe chance that a test set of each size shows no {fault}:")
    rows = [
        [each.distribution, f"{each.found:,} of {each.draws:,}", *map(each.shown, audit.test_sizes)]
        for each in audit.exposures
        if each.fault == fault
    ]
    console.print(_table(["drawn from", "found", *(f"{size:,}" for size in audit.test_sizes)], rows))
    if not audit.failures:
        return
    groups = [(name, *group) for name, groups in audit.breakdown.items() if name != "split" for group in groups.items()]
    worst = sorted((group for group in groups if group[2].failures), key=lambda g: -g[2].failures / g[2].inputs)
    rows = [
        [f"{name}: {label}", f"{counts.inputs:,}", f"{counts.failures:,}"] for name, label, counts in worst[:_MAX_ROWS]
    ]
    console.print(_table(["where it fails most", "inputs", "failures"], rows))
    rows = [
        [
            json_of(each.input)[:_MAX_CELL],
            json_of(each.claimed)[:_MAX_CELL] + (" (wrong)" if each.wrong else ""),
            each.reason or "accepted",
        ]
        for each in audit.examples[:_MAX_ROWS]
    ]
    console.print(_table(["input", "claimed", "verdict"], rows))


def print_sweep(settings: list[Setting]) -> None:
    rows = [
        [*each.labels.values(), str(each.seeds), *(str(each.rates.get(name, "-")) for name in DECODINGS)]
        for each in settings
    ]
    console = Console(markup=False, highlight=False)
    console.print("Validation verifiability: the mean of the seeds, then the worst and the best.")
    console.print(_table([*settings[0].labels, "seeds", *DECODINGS], rows))


def print_study(study: StudyFile) -> None:
    console = Console(markup=False, highlight=False)
    console.print(f"On {study.problems}, with 95% intervals. No answer of this model is verified.")
    for title, table in study.tables.items():
        if table.rows:
            console.print(f"\n{title}. {table.note}", _table(table.columns, table.cells()))


def print_trace(turns: list[tuple[list[str], list[tuple[Line, list[str]]]]], layout: Layout) -> None:
    """Each turn's question and scratchpad, and then what each line has cost. Words are shown without their step."""
    console, costs, runs = Console(markup=False, highlight=False), Counter[Line](), Counter[Line]()
    rows: list[list[str]] = []

    def add_row(label: str, words: list[str]) -> None:
        rows.append([label, str(len(words)), " ".join(word.partition(":")[2] for word in words)])

    for question, lines in turns:
        add_row("the challenge" if rows else "the input", question)
        for line, words in lines:
            costs[line], runs[line] = costs[line] + len(words), runs[line] + 1
            add_row(quoted(line).partition(":")[2], words)
    console.print(_table(["line", "tokens", "scratchpad: variable.place=digit,carry"], rows))
    console.print("name@step is a container and where it was made, # its length, and ~ a key that is looked up in it.")
    rows = [[quoted(line), str(runs[line]), str(n), f"{n / costs.total():.0%}"] for line, n in sorted(costs.items())]
    console.print(_table(["line", "runs", "tokens", "share"], rows))
    console.print(
        f"The model writes {costs.total():,} tokens here. A usual transcript has {layout.usual_tokens:,}, and the "
        f"vocabulary {len(layout.words):,}.",
        soft_wrap=True,
    )


def print_systems() -> None:
    for name in system_names():
        try:
            system = get_system(name)
        except SelfProveError as error:  # one package's fault does not hide the other systems
            print(f"{name}: {error}")
            continue
        print(f"{name}: {system.guarantee}")
        parameters, origin = system.model_dump(mode="json", exclude={"repetitions"}), Origin.of(type(system))
        for label, text in {
            "from": "" if origin.is_built_in else origin,
            "input": ", ".join(system.input_type.model_fields),
            "example": "".join(json_of(example) for example in system.examples[:1]),
            "parameters": ", ".join(f"{key}={value}" for key, value in parameters.items()),
            "rounds": system.rounds,
            "repetitions": system.runs,
            "soundness error": "" if (stated := system.stated_error()) is None else f"{stated:g}",
            "distributions": ", ".join(distributions_of(system)),
            "annotations": ", ".join(name for name in annotations_of(system) if _can_write(system, name)),
        }.items():
            if text:
                print(f"  {label + ':':<16} {text}")


def _can_write(system: ProofSystem, annotation: str) -> bool:
    if annotation != "trace":
        return annotation != "readable-trace" or system.defines("prove")
    with suppress(SelfProveError):
        return bool(subset.check(system))
    return False


def _rate(rates: dict[str, Any], name: str) -> str:
    return "not measurable" if rates[name] is None else _estimate(rates[name], rates["intervals"][name])


def _estimate(value: float, interval: list[float], form: str = ".2%") -> str:
    low, high = interval
    return f"{format(value, form):>7} [{low:{form}}, {high:{form}}]"


def _table(columns: list[str], rows: list[list[str]]) -> Table:
    table = Table(*(Column(name, overflow="fold") for name in columns), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
