"""The folder of an audit: its findings, its report, and the failures that may be trained on."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hf_selfprove.config.audit import AuditFile
from hf_selfprove.data.rows import honest_dialogue
from hf_selfprove.data.splits import split_of
from hf_selfprove.evaluation.audit.search import Finding
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.publishing.report import write_report
from hf_selfprove.writing import write_text

FAILURES = "failures/train.jsonl"


def write_audit(folder: Path, audit: AuditFile, system: ProofSystem, findings: Iterable[Finding]) -> int:
    """Returns the number of rows to train on. They have the honest prover's claims, where it gives one."""
    audit.write(folder)
    write_report([str(folder)], folder / "report.html")
    lines = []
    for x in (each.input for each in findings if each.failed and split_of(system, each.input) == "train"):
        claim = {}
        with suppress(Exception):  # there is no honest prover, or it is not made for so odd an input
            claim = honest_dialogue(system, x, "audit").messages[0].model_dump()
        lines.append(json.dumps({"input": x.model_dump(), **claim}) + "\n")
    if lines:
        write_text(folder / FAILURES, "".join(lines))
    return len(lines)
