"""Where failures lie: on a grid of two integer fields if the input has nothing else, and otherwise of two groups."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal

from hf_selfprove.config.audit import Axis, FailureMap
from hf_selfprove.evaluation.audit.search import Finding
from hf_selfprove.evaluation.metrics import natural_order

_BINS, _GROUPS = 32, 64
_EVEN = 1024  # a wider range gets bins that grow by a factor, as its inputs' difficulty does
OTHER = "other"


def failure_map(findings: Sequence[Finding], groups: Mapping[str, Sequence[str]]) -> FailureMap:
    """`groups` holds a label for each finding, under at least two names."""
    fields = {name: [getattr(each.input, name) for each in findings] for name in type(findings[0].input).model_fields}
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
    """A bin's label is its least value."""
    low, span = min(values), max(values) - min(values) + 1
    if span <= _EVEN:
        starts = sorted({low + span * index // _BINS for index in range(_BINS)})
    else:
        first, last = _stretched(low), _stretched(max(values))
        places = (first + (last - first) * index / _BINS for index in range(1, _BINS))
        starts = sorted({low, *(max(low, int((abs(place).exp() - 1).copy_sign(place))) for place in places)})
    labels = [str(start) if abs(start) < 10**6 else f"{Decimal(start):.1e}" for start in starts]
    return Axis(name=name, labels=labels), [bisect_right(starts, value) - 1 for value in values]


def _stretched(value: int) -> Decimal:
    """A logarithm that runs on through zero."""
    return Decimal(abs(value) + 1).ln().copy_sign(Decimal(value))


def _grouped(name: str, labels: Sequence[str]) -> tuple[Axis, list[int]]:
    counts = Counter(labels)
    kept = sorted((label for label, _ in counts.most_common(_GROUPS - 1)), key=natural_order)
    places = {label: place for place, label in enumerate(kept)}
    return Axis(name=name, labels=kept + [OTHER] * (len(kept) < len(counts))), [
        places.get(label, len(kept)) for label in labels
    ]
