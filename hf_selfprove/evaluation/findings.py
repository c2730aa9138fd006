"""Summarises an audit's search as counts, a map of the failures, and the chance that a test set would miss them."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import product
from typing import Any

from hf_selfprove.config.audit import AuditFile, Axis, Counts, Exposure, Failure, FailureMap
from hf_selfprove.evaluation.intervals import effective_size, wilson
from hf_selfprove.evaluation.metrics import MALFORMED, natural_order
from hf_selfprove.evaluation.search import Finding, Findings
from hf_selfprove.evaluation.soundness import unsoundness
from hf_selfprove.proofs.system import ProofSystem

TEST_SIZES = (100, 1000, 10_000)  # of the test sets whose chance of missing every failure is reported
OTHER = "other"
_EXAMPLES, _BINS, _MAX_GROUPS = 20, 32, 64
_MAX_LINEAR_SPAN = 1024  # a wider range of values gets logarithmic bins


def summarise(
    system: ProofSystem, found: Findings, model: str, bound: int | None, malformed: Sequence[str] = ()
) -> AuditFile:
    """A fault or a malformed row has no verified answer, so it counts as a failure."""
    findings = list(found.tried.values())
    names = dict.fromkeys(name for finding in findings for name in finding.strata)
    groups = {name: [str(finding.strata.get(name, "none")) for finding in findings] for name in names}
    groups |= {"source": [f.source for f in findings], "split": [f.split for f in findings]}
    counts, faults = _counts(findings), Counter(finding.fault for finding in findings if finding.fault)
    knows_answers, bad_rows = counts.wrong_answers is not None, len(malformed)
    malformed_group = {MALFORMED: Counts(inputs=bad_rows, failures=bad_rows, wrong_answers=None)} if bad_rows else {}
    # The worst come first: wrong answers that were accepted, then other wrong answers, then bad proofs.
    failures = sorted((f for f in findings if f.failed and not f.fault), key=lambda f: (bool(f.reason), not f.wrong))
    accepted, unsound = [finding for finding in findings if finding.wrong and not finding.reason], None
    if accepted:
        x, answer = accepted[0].input.public_part().model_dump_json(), accepted[0].claimed
        unsound = unsoundness(system, len(accepted), counts.wrong_answers or 0, x, answer)
    return AuditFile(
        model=model,
        system=system.name,
        bound=bound,
        exhaustive=found.exhaustive and not faults and not malformed,
        inputs=counts.inputs + bad_rows,
        failures=counts.failures + bad_rows,
        wrong_answers=counts.wrong_answers,
        wrong_answers_verified=len(accepted) if knows_answers else None,
        undecided=sum(finding.wrong is None and not finding.fault for finding in findings),
        set_aside=faults.total() + bad_rows,
        soundness_error=system.soundness_error,
        reasons=dict(Counter(finding.reason for finding in failures if finding.reason).most_common()),
        breakdown={name: _by_label(findings, labels) | malformed_group for name, labels in groups.items()},
        exposures=list(_exposures(found, knows_answers, bad_rows)),
        map=failure_map(findings, groups),
        examples=[
            Failure.model_validate(f._asdict() | {"input": f.input.public_part().model_dump()})
            for f in failures[:_EXAMPLES]
        ],
        faults=faults,
        malformed=list(malformed),
        interrupted=found.interrupted,
        unsound=unsound,
    )


def _counts(findings: Sequence[Finding]) -> Counts:
    wrong = [finding.wrong for finding in findings]
    failures = sum(finding.failed for finding in findings)
    known = None if set(wrong) == {None} else wrong.count(True)
    return Counts(inputs=len(findings), failures=failures, wrong_answers=known)


def _by_label(findings: Sequence[Finding], labels: Sequence[str]) -> dict[str, Counts]:
    members = defaultdict(list)
    for finding, label in zip(findings, labels, strict=True):
        members[label].append(finding)
    return {label: _counts(members[label]) for label in sorted(members, key=natural_order)}


def _exposures(found: Findings, knows_answers: bool, malformed: int) -> Iterator[Exposure]:
    """For each distribution: the rate of failures, and the chance that a test set drawn from it would have none."""
    samples = {"every input": list(found.tried)} if found.exhaustive else found.draws
    kinds: list[Any] = ["wrong answers", "failures"] if knows_answers else ["failures"]
    for kind, (name, drawn) in product(kinds, samples.items()):
        keys = [key for key in drawn if key in found.tried]  # a Ctrl-C may have left some draws untried
        if kind == "failures":
            hits = [found.tried[key].failed for key in keys] + [True] * malformed
            keys += [f"{MALFORMED} {number}" for number in range(malformed)]
        else:  # an input with no verdict shows neither a right answer nor a wrong one
            keys = [key for key in keys if not found.tried[key].fault]
            hits = [bool(found.tried[key].wrong) for key in keys]
        if not keys:
            continue
        rate, is_exact = sum(hits) / len(keys), found.exhaustive and len(keys) == len(drawn) + malformed
        low, high = (rate, rate) if is_exact else wilson(rate, effective_size(keys))
        missed = {size: ((1 - rate) ** size, (1 - high) ** size, (1 - low) ** size) for size in TEST_SIZES}
        counts: dict[str, Any] = {"draws": len(keys), "found": sum(hits), "rate": rate, "missed": missed}
        yield Exposure(distribution=name, fault=kind, interval=(low, high), **counts)


def failure_map(findings: Sequence[Finding], groups: Mapping[str, Sequence[str]]) -> FailureMap:
    """Counts of inputs and failures on a grid. Its axes are the input's fields if all are integers, or else groups.

    `groups` holds a label for each finding, under at least two names. Groups with several labels are preferred.
    """
    names = findings[0].input.public_type().model_fields
    fields = {name: [getattr(each.input, name) for each in findings] for name in names}
    is_numeric = all(type(value) is int for values in fields.values() for value in values)
    axes = [_binned(name, values) for name, values in list(fields.items())[:2]] if is_numeric else []
    axes += [_grouped(name, groups[name]) for name in sorted(groups, key=lambda name: len(set(groups[name])) == 1)]
    (columns, across), (rows, down) = axes[:2]
    inputs, failures = ([[0] * len(columns.labels) for _ in rows.labels] for _ in range(2))
    for finding, row, column in zip(findings, down, across, strict=True):
        inputs[row][column] += 1
        failures[row][column] += finding.failed
    return FailureMap(rows=rows, columns=columns, inputs=inputs, failures=failures)


def _binned(name: str, values: Sequence[int]) -> tuple[Axis, list[int]]:
    """An axis of bins, each labelled by its least value, and the bin of each of `values`."""
    low, span = min(values), max(values) - min(values) + 1
    if span <= _MAX_LINEAR_SPAN:
        starts = sorted({low + span * index // _BINS for index in range(_BINS)})
    else:
        first, last = _signed_log(low), _signed_log(max(values))
        places = (first + (last - first) * index / _BINS for index in range(1, _BINS))
        starts = sorted({low, *(max(low, int((abs(place).exp() - 1).copy_sign(place))) for place in places)})
    labels = [str(start) if abs(start) < 10**6 else f"{Decimal(start):.1e}" for start in starts]
    return Axis(name=name, labels=labels), [bisect_right(starts, value) - 1 for value in values]


def _signed_log(value: int) -> Decimal:
    """A logarithm that is also defined for zero and for negative numbers."""
    return Decimal(abs(value) + 1).ln().copy_sign(Decimal(value))


def _grouped(name: str, labels: Sequence[str]) -> tuple[Axis, list[int]]:
    """An axis of the commonest labels, with one more entry for the rest, and the position of each of `labels`."""
    counts = Counter(labels)
    kept = sorted((label for label, _ in counts.most_common(_MAX_GROUPS - 1)), key=natural_order)
    places = {label: place for place, label in enumerate(kept)}
    axis = Axis(name=name, labels=[*kept, OTHER] if len(kept) < len(counts) else kept)
    return axis, [places.get(label, len(kept)) for label in labels]
