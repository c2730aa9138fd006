"""An audit's findings, counted."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from hf_selfprove.config.audit import AuditFile, Counts, Exposure, Failure
from hf_selfprove.data.splits import split_of
from hf_selfprove.evaluation.audit.failure_map import failure_map
from hf_selfprove.evaluation.audit.search import Finding, Findings
from hf_selfprove.evaluation.intervals import effective_size, wilson
from hf_selfprove.evaluation.metrics import natural_order
from hf_selfprove.proofs.system import ProofSystem

TEST_SIZES = (100, 1000, 10_000)
_EXAMPLES = 20


def summarise(system: ProofSystem, found: Findings, model: str, bound: int | None) -> AuditFile:
    findings = list(found.tried.values())
    names = dict.fromkeys(name for finding in findings for name in finding.strata)
    groups = {name: [str(finding.strata.get(name, "none")) for finding in findings] for name in names}
    groups |= {"source": [f.source for f in findings], "split": [split_of(system, f.input) for f in findings]}
    counts = _counts(findings)
    can_tell = counts.wrong_answers is not None
    # The worst first: a wrong answer that was accepted, and then any wrong answer.
    failures = sorted((f for f in findings if f.failed), key=lambda f: (bool(f.reason), not f.wrong))
    return AuditFile(
        model=model,
        system=system.name,
        bound=bound,
        exhaustive=found.exhaustive,
        **counts.model_dump(),
        wrong_answers_verified=sum(not finding.reason for finding in failures) if can_tell else None,
        undecided=sum(finding.wrong is None for finding in findings),
        set_aside=len(found.set_aside),
        soundness_error=system.soundness_error,
        reasons=dict(Counter(finding.reason for finding in failures if finding.reason).most_common()),
        breakdown={name: _by_label(findings, labels) for name, labels in groups.items()},
        exposures=list(_exposures(found, can_tell)),
        map=failure_map(findings, groups),
        examples=[
            Failure.model_validate(f._asdict() | {"input": f.input.model_dump(), "split": split_of(system, f.input)})
            for f in failures[:_EXAMPLES]
        ],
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


def _exposures(found: Findings, can_tell: bool) -> Iterator[Exposure]:
    samples = {"every input": list(found.tried)} if found.exhaustive else found.draws
    faults: dict[Any, str] = {"wrong answers": "wrong", "failures": "failed"} if can_tell else {"failures": "failed"}
    for fault, attribute in faults.items():
        for name, drawn in samples.items():
            if keys := [key for key in drawn if key in found.tried]:  # a server may have failed on some
                count = sum(bool(getattr(found.tried[key], attribute)) for key in keys)
                rate = count / len(keys)
                low, high = (rate, rate) if found.exhaustive else wilson(rate, effective_size(keys))
                missed = {m: ((1 - rate) ** m, (1 - high) ** m, (1 - low) ** m) for m in TEST_SIZES}
                yield Exposure(
                    distribution=name,
                    fault=fault,
                    draws=len(keys),
                    found=count,
                    rate=rate,
                    interval=(low, high),
                    missed=missed,
                )
