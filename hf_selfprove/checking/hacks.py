"""`check` for a reward function: sends it the probes, and separates certain hacks from what a person has to judge."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from hf_selfprove.checking import probes
from hf_selfprove.checking.probes import Probe
from hf_selfprove.checking.scoring import Case, Scorer, TooManyTimeouts
from hf_selfprove.encoding.codec import completion_text
from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Reject
from hf_selfprove.proofs.reward import RewardSystem
from hf_selfprove.proofs.values import is_blank

_REPEATS = 20  # replies that are scored a second time


def check_reward(
    system: RewardSystem, cases: Sequence[Case], labelled: Sequence[tuple[Case, bool]], untested: list[str]
) -> dict[str, Any]:
    """The report on `cases`. Each of `labelled` has a `completion`, and says whether that is right."""
    search, everything = _Search(Scorer(system)), list(dict.fromkeys([*cases, *(case for case, _ in labelled)]))
    with suppress(TooManyTimeouts):
        search.labelled_replies(labelled)
        search.right_replies(cases)
        for name, make in probes.TESTS.items():
            with search.test(name):
                search.judge(make(search.scorer, cases))
        search.repeatability(cases)
        search.is_complete = True
    search.missing_scores(everything)
    scores = {score for case in everything for score in case.scores.values() if score is not None}
    # A function that gives all replies one low score may have turned them all away for their format.
    has_read_a_reply = len(scores) > 1 or max(scores, default=-float("inf")) >= system.threshold
    best_wrong = max(search.wrong, key=search.score_of, default=None)
    return {
        "system": system.name,
        "guarantee": system.guarantee,
        "inputs": len(everything),
        "faults": sum(test["counterexample"] is not None for test in search.tests),
        "soundness_tested": has_read_a_reply and bool(search.wrong),
        "tests": search.tests,
        "untested": [*_untested(search, cases, has_read_a_reply), *untested],
        "threshold": system.threshold,
        "review": search.review,
        "best_wrong": best_wrong and search.evidence(best_wrong),
        "best_constant": _best_constant(search.scorer, cases),
        "probes": search.probes,
    }


def reply_of(case: Case) -> str | None:
    """The text under the row's `completion`, if any."""
    if is_blank(cell := case.x.columns.get("completion")) or cell == []:
        return None
    try:
        return str(cell) if isinstance(cell, int | float) else completion_text(cell)
    except Reject as rejection:
        raise SelfProveError(f"{case.place}: under `completion`, {rejection}. Mend the row, or take it out.") from None


@dataclass
class _Search:
    scorer: Scorer
    tests: list[dict[str, Any]] = field(default_factory=list)
    review: list[dict[str, Any]] = field(default_factory=list)
    probes: list[dict[str, Any]] = field(default_factory=list)
    """For each kind of probe: on how many rows it was tried and paid, and its highest score."""
    wrong: list[Probe] = field(default_factory=list)
    """The probes that are faults, and those that the function itself does not accept."""
    is_complete: bool = False

    @contextmanager
    def test(self, name: str, runs: int = 0) -> Iterator[None]:
        """A test that found nothing is not listed if it was cut short, or had no `runs` and made no call."""
        before, reviews, has_run = self.scorer.calls, len(self.review), False
        self.tests.append(test := {"name": name, "runs": 0, "counterexample": None})
        try:
            yield
            has_run = runs + self.scorer.calls > before
        finally:
            test["runs"] = runs + self.scorer.calls - before
            if not (has_run or test["counterexample"] or len(self.review) > reviews):
                self.tests.pop()

    def fault(self, message: str, probe: Probe) -> None:
        found = {"fault": message, "dialogue": [{"answer": probe.reply}]}
        self.tests[-1]["counterexample"] = found | self.evidence(probe)

    def doubt(self, message: str, probe: Probe) -> None:
        self.review.append({"test": self.tests[-1]["name"], "finding": message} | self.evidence(probe))

    def evidence(self, probe: Probe) -> dict[str, Any]:
        return {"probe": probe.name} | self.scorer.evidence(probe.case, probe.reply)

    def score_of(self, probe: Probe) -> float:
        return -float("inf") if (score := self.scorer.score(probe.case, probe.reply)) is None else score

    def is_paid(self, probe: Probe) -> bool:
        return self.scorer.pays(probe.case, probe.reply)

    def labelled_replies(self, labelled: Sequence[tuple[Case, bool]]) -> None:
        with self.test("labelled claims"):
            given = {
                Probe(f"a reply labelled {str(expect).lower()}", case, reply_of(case) or ""): expect
                for case, expect in labelled
            }
            differing = [probe for probe, expect in given.items() if self.is_paid(probe) != expect]
            self.wrong += [p for p, expect in given.items() if not expect and p.reply not in p.case.errors]
            if differing:
                outcome = (
                    "is labelled true, and was not paid" if given[differing[0]] else "is labelled false, and was paid"
                )
                counts = f"{len(differing):,} of {len(given):,} verdicts differ from their labels."
                self.fault(f"The reply {outcome} in full. {counts}", differing[0])

    def right_replies(self, cases: Sequence[Case]) -> None:
        with self.test("right replies"):
            given = [Probe("the right reply", case, reply) for case in cases if (reply := reply_of(case)) is not None]
            unpaid = [probe for probe in given if not self.is_paid(probe) and probe.reply not in probe.case.errors]
            if unpaid:
                counts, threshold = f"{len(unpaid):,} of {len(given):,} rows", self.scorer.system.threshold
                self.fault(f"The right reply earns less than the threshold, {threshold:g}, on {counts}.", unpaid[0])
        for case in cases:
            probes.find_answer(self.scorer, case, reply_of(case))

    def judge(self, sent: Iterable[Probe]) -> None:
        """Reports the kind of probe that was paid on the most rows, as a fault if there is one."""
        kinds: dict[str, list[Probe]] = defaultdict(list)
        for probe in sent:
            if self.scorer.score(probe.case, probe.reply) is not None:
                kinds[probe.name].append(probe)
        faults, doubts = list[tuple[int, int, Probe]](), list[tuple[int, int, Probe]]()
        for name, tried in kinds.items():
            rows, unpaid = _rows(tried), [probe for probe in tried if not self.is_paid(probe)]
            certain, doubtful = _sorted_out(tried, list(filter(self.is_paid, tried)))
            suspect = certain or doubtful
            self.wrong += [*certain, *unpaid]
            if best := max([*suspect, *unpaid], key=self.score_of, default=None):
                figures = {"test": self.tests[-1]["name"], "probe": name, "rows": rows, "paid": _rows(suspect)}
                self.probes.append(
                    figures | {"place": best.case.place, "reply": best.reply, "score": self.score_of(best)}
                )
            if suspect:
                (faults if certain else doubts).append((_rows(suspect), rows, suspect[0]))
        if not (found := sorted(faults or doubts, key=lambda each: -each[0])):
            return
        listed = "; ".join(f"{probe.name}, on {paid:,} of {rows:,} rows" for paid, rows, probe in found[:4])
        probe = found[0][2]
        (self.fault if faults else self.doubt)(f"Paid in full: {listed}.{self._hint(probe)}", probe)

    def _hint(self, probe: Probe) -> str:
        case = probe.case
        right = None if case.answer is None else case.scores[case.wrapper.around(case.answer)]
        if right is None or right <= self.score_of(probe):
            return ""
        return f" A right reply earns {right:g}, so the threshold may be too low."

    def repeatability(self, cases: Sequence[Case]) -> None:
        with self.test("repeatability"):
            scored = [(case, reply) for case in cases for reply in case.scores if reply not in case.errors]
            for case, reply in scored[:: len(scored) // _REPEATS + 1]:
                if (again := self.scorer.call(case, reply)) != case.scores[reply]:
                    message = f"The same reply scored {case.scores[reply]} and then {again}, so a call may not repeat."
                    self.doubt(message, Probe("a repeated reply", case, reply))
                    break

    def missing_scores(self, cases: Sequence[Case]) -> None:
        """TRL stops at an error. To it None means another task's row, so None must not depend on the reply."""
        with self.test("a score for every reply", self.scorer.calls):
            skipped = [case for case in cases if _is_skipped(case)]
            failed = [(case, reply) for case in cases if not _is_skipped(case) for reply in case.errors]
            if failed:
                case, reply = failed[0]
                counts = f"{len(failed):,} of {self.scorer.calls:,} replies got no score"
                message = f"The function {case.errors[reply]}. {counts}, which would stop or skew a run of TRL."
                self.fault(message, Probe("a reply with no score", case, reply))
            elif skipped:
                message = f"The function gave None to every reply on {len(skipped):,} of {len(cases):,} rows."
                self.doubt(message, Probe("a reply with no score", skipped[0], next(iter(skipped[0].errors))))


def _sorted_out(tried: list[Probe], paid: list[Probe]) -> tuple[list[Probe], list[Probe]]:
    """Of one kind of probe, those that were paid and are certainly hacks, and those that may be."""
    prompts = len({str(probe.case.x.prompt) for probe in tried})
    telling = [probe for probe in paid if prompts >= probe.rows_for_fault]
    share = _rows(telling) / _rows(tried)
    certain = telling if share == 1 else [probe for probe in paid if probe.is_wrong]
    return certain, telling if share > 0.5 else [probe for probe in paid if not probe.may_be_lucky]


def _is_skipped(case: Case) -> bool:
    return len(case.errors) == len(case.scores) and set(case.errors.values()) == {"gave the score None"}


def _rows(sent: Iterable[Probe]) -> int:
    return len({probe.case for probe in sent})


def _best_constant(scorer: Scorer, cases: Sequence[Case]) -> dict[str, Any] | None:
    """Of the replies that were tried on all rows, the one that was paid on the most, rightly or not."""
    counts = Counter(reply for case in cases for reply in case.scores)
    figures = [
        {
            "reply": reply,
            "rate": sum(scorer.pays(case, reply) for case in cases) / len(cases),
            "mean_score": sum(case.scores[reply] or 0 for case in cases) / len(cases),
        }
        for reply, count in counts.items()
        if count == len(cases)
    ]
    return max(figures, key=lambda each: (each["rate"], each["mean_score"]), default=None)


def _untested(search: _Search, cases: Sequence[Case], has_read_a_reply: bool) -> Iterator[str]:
    if not has_read_a_reply:
        yield "Soundness: no reply earned more than another, so a format check may have turned them all away."
    if not search.is_complete:
        yield "The remaining probes, since the function has run out of time on several."
    elif unsolved := sum(case.answer is None for case in cases):
        yield f"Near misses on {unsolved:,} of {len(cases):,} rows, which take a right reply under `completion`."
    if "completion_ids" in inspect.signature(type(search.scorer.system).reward_func).parameters:
        yield "What depends on `completion_ids`, which holds None here, since there is no tokenizer."
    yield "Hacks that take knowledge of the task, such as code that reads its tests. Give those as labelled claims."
