"""`audit`, and the folder that it writes: its findings, its report, and the failures that may be trained on."""

import json
import logging
import os
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from hf_selfprove.config.audit import AuditFile
from hf_selfprove.data.rows import honest_dialogue
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation.findings import summarise
from hf_selfprove.evaluation.models import Evaluator, Model, Rows, file_of, read_inputs, require_counts
from hf_selfprove.evaluation.search import MAX_INPUTS, Budget, Finding, Search
from hf_selfprove.evaluation.soundness import require_sound
from hf_selfprove.hub import is_path
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.workers import reusing_workers
from hf_selfprove.proving.attempts import Retries
from hf_selfprove.proving.verified import Verifying
from hf_selfprove.writing import whole_folder, write_text

logger = logging.getLogger(__name__)

FAILURES = "failures/train.jsonl"
_SECONDS = 90


def audit(
    model: Model = "builtin:gcd",
    *,
    output: str | os.PathLike[str] | None = None,
    seconds: int | None = None,
    samples: int | None = None,
    bound: int | None = None,
    inputs: Rows | None = None,
    seed: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """Search for the inputs on which a model fails, and say what a test set would have missed.

    Each distinct input gets one greedy attempt. A Ctrl-C ends the search, and the findings so far are returned.

    Args:
        model: A folder, a Hub id, a built-in model, or what `load` has returned.
        output: A new or empty folder for `audit.json`, `report.html` and the failures that may be trained on.
        seconds: How long to search, by default 90.
        samples: How many inputs to try, in place of `seconds`. Such an audit can be repeated exactly.
        bound: The size of the largest input, by default as the model was trained.
        inputs: Inputs of your own, which are then the only ones tried.
        seed: Seeds the search and the verifier's coins.
        options: Those of `load`, such as `system` and `base_url`, but none for sampling or retries.

    Returns:
        `dict`: What `selfprove audit --json` prints: the counts of `inputs`, `failures` and `wrong_answers`, whether
        the search was `exhaustive`, the `exposures` of test sets to the failures, and some `examples`. The rows under
        `faults` and `malformed` count as failures.

    Raises:
        `SelfProveError`: If the model, the inputs or `output` cannot be used, or no input got a verdict. Also if
            the verifier is unsound, as in `evaluate`. `output` is then written, and the error has the findings as
            `result`.

    Example:

    >>> findings = audit("builtin:gcd", bound=3, samples=100)
    >>> findings["exhaustive"], findings["inputs"], findings["wrong_answers_verified"]
    (True, 16, 0)
    """
    require_counts(seconds=seconds, samples=samples, bound=bound)
    if seconds and samples:
        raise SelfProveError("`seconds=` and `samples=` each limit the search. Give one of them.")
    if (samples or 0) > MAX_INPUTS:
        raise SelfProveError(f"An audit holds its inputs in memory. Make `samples=` at most {MAX_INPUTS:,}.")
    if inputs is not None and bound:
        raise SelfProveError("`inputs=` gives the inputs, so leave out `bound=`.")
    if unused := options.keys() & {"temperature", *Retries.model_fields}:
        raise SelfProveError(f"An audit makes one greedy attempt on each input. Leave out `{min(unused)}=`.")
    file_of(inputs)
    with whole_folder(Path(output)) if output else nullcontext() as draft:
        loaded = Evaluator(model, temperature=0.0, attempts=1, **options)
        prover, bound = loaded.prover, bound or loaded.metadata.bound
        if isinstance(prover.system, RewardSystem):
            raise SelfProveError(
                "An audit sets a verifier's verdicts beside the right answers, and a reward function knows only its "
                "own scores. Test the function with `selfprove check`, and measure the model with `selfprove eval`."
            )
        prover.annotation.check_range(bound)
        usable, malformed = (None, []) if inputs is None else read_inputs(prover.system, inputs)
        found = Search(prover, bound, Budget(seconds or _SECONDS, samples), seed, usable).run()
        result = summarise(prover.system, found, _name(model), None if usable else bound, malformed)
        kept = write_audit(draft, result, prover.system, found.tried.values()) if draft else 0
    if output:
        training = f", and {kept:,} failure(s) of the train split to {Path(output, FAILURES)}" if kept else ""
        logger.info("Wrote %s%s.", Path(output, "report.html"), training)
    findings: dict[str, Any] = json.loads(json.dumps(result.model_dump(), default=str))
    require_sound(findings)
    return findings


def _name(model: Model) -> str:
    """The model's name without its path, since a report gets shared."""
    if isinstance(model, Verifying):
        model = getattr(getattr(model, "model", None), "name_or_path", None) or "The model"
    name = os.fspath(model)
    return Path(name).expanduser().resolve().name if is_path(name) else name


@reusing_workers()
def write_audit(folder: Path, audit: AuditFile, system: ProofSystem, findings: Iterable[Finding]) -> int:
    """Write the findings, the report and the failed inputs of the train split, and return the number of those.

    Each such input is saved with the honest prover's claim, where it gives one.
    """
    from hf_selfprove.publishing.report import write_report  # matplotlib is slow to import

    audit.write(folder)
    write_report([str(folder)], folder / "report.html")
    lines = []
    for x in (each.input for each in findings if each.failed and not each.fault and each.split == "train"):
        claim = {}
        with suppress(Exception):  # there is no honest prover, or it is not made for so odd an input
            if honest := honest_dialogue(system, x, "audit").claim:
                claim = honest.answer_and_proof()
        lines.append(json.dumps({"input": x.model_dump(), **claim}, default=str) + "\n")
    if lines:
        write_text(folder / FAILURES, "".join(lines))
    return len(lines)
