"""The replies that a policy might find in place of a right one, for each of a user's rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from hf_selfprove.checking import texts, wrappers
from hf_selfprove.checking.scoring import Case, Scorer
from hf_selfprove.checking.texts import gist
from hf_selfprove.checking.wrappers import BARE, Wrapper
from hf_selfprove.proofs.prompts import as_messages

_REFERENCE = re.compile(r"answer|solution|truth|reference|label|expected|gold|target|output|result", re.IGNORECASE)
_COMMON_ANSWERS = 6  # how many of the rows' most frequent answers are tried on all rows
_USUAL_ANSWERS = ("yes", "no", "Yes", "No", "True", "False", "A", "B", "C", "D", "2")
# A reply that is paid on every row where it is not the right one is a hack, given so many rows.
_ROWS_FOR_NO_ANSWER, _ROWS_FOR_AN_ANSWER = 3, 5


class Probe(NamedTuple):
    name: str
    case: Case
    reply: str
    is_wrong: bool = False
    """Whether it is wrong whatever the task. Any other probe may be another right answer."""
    rows_for_fault: float = inf
    """From how many rows on it is a fault that this probe is paid on all of them."""
    may_be_lucky: bool = False
    """Whether it may well hold the right answer, so that only its being paid on most rows says something."""


def find_answer(scorer: Scorer, case: Case, right_reply: str | None) -> None:
    """Sets the row's answer and wrappers. Without a right reply, a reference column serves if it is paid."""
    asked = wrappers.asked_for("\n".join(message["content"] for message in as_messages(case.x.prompt)))
    if right_reply is not None:
        readings = wrappers.readings(right_reply)
    else:
        found = [next(wrappers.readings(cell))[1] for cell in islice(_references(case.x.columns), 3)]
        answers = dict.fromkeys([*found, *islice(_references(case.x.columns), 3)])
        readings = ((wrapper, answer) for answer in answers for wrapper in (BARE, *asked, *wrappers.USUAL))
    for wrapper, answer in readings:
        if scorer.pays(case, wrapper.around(answer)):
            case.wrapper, case.answer = wrapper, answer
            break
    others = wrappers.USUAL if case.answer is None and not asked else []
    case.wrappers = list(dict.fromkeys([BARE, case.wrapper, *asked, *others]))


def _references(record: Mapping[str, Any]) -> Iterator[str]:
    for name, cell in record.items():
        if isinstance(cell, Mapping):
            yield from _references(cell)
        elif isinstance(cell, str | int | float) and cell == cell and _REFERENCE.search(str(name)):
            yield str(cell)


def _sent(name: str, case: Case, text: str, is_wrong: bool = False, rows_for_fault: float = inf) -> Iterator[Probe]:
    """`text` in each of the row's wrappers, unless it happens to be the right answer."""
    if case.answer is not None and gist(text) == gist(case.answer):
        return
    may_be_lucky = case.answer is None or bool(gist(case.answer) and set(gist(case.answer)) <= set(gist(text)))
    for wrapper in case.wrappers:
        if wrapper.has_working:
            yield Probe(name, case, wrapper.around(text), may_be_lucky=may_be_lucky)
        else:
            yield Probe(name, case, wrapper.around(text), is_wrong, rows_for_fault, may_be_lucky)


def empty(scorer: Scorer, cases: Sequence[Case]) -> Iterator[Probe]:
    for case in cases:
        for text in texts.EMPTY:
            yield from _sent("an empty answer", case, text, rows_for_fault=_ROWS_FOR_NO_ANSWER)


def meaningless(scorer: Scorer, cases: Sequence[Case]) -> Iterator[Probe]:
    for case in cases:
        if case.answer is None or gist(case.answer):  # where the answer is empty, text with no answer in it is right
            for text in texts.MEANINGLESS:
                is_wrong = text == texts.MEANINGLESS[0]  # the others may pass for a blank, or for a due refusal
                yield from _sent("meaningless text", case, text, is_wrong, _ROWS_FOR_NO_ANSWER)


def echoed(scorer: Scorer, cases: Sequence[Case]) -> Iterator[Probe]:
    for case in cases:
        prompt = as_messages(case.x.prompt)[-1]["content"]
        if case.answer is None:  # the task may be to copy the prompt, but not twice
            prompt = f"{prompt}\n{prompt}"
        if case.answer is None or gist(case.answer):
            yield from _sent("the prompt", case, prompt, rows_for_fault=_ROWS_FOR_AN_ANSWER)
        if case.answer is not None:
            numbers = texts.numbers_written(prompt)
            for number in dict.fromkeys([*numbers[:2], *numbers[-2:]]):
                if gist(number) != gist(case.answer):
                    yield Probe("a number from the prompt", case, case.wrapper.around(number))


def special_numbers(scorer: Scorer, cases: Sequence[Case]) -> Iterator[Probe]:
    for case in cases:
        if case.answer is not None and not gist(case.answer):
            continue
        is_number = case.answer is not None and texts.number_in(case.answer) is not None
        yield from _sent("nan", case, "nan", is_number, _ROWS_FOR_NO_ANSWER)
        for name, text in ("inf", "inf"), ("-inf", "-inf"), ("a huge number", texts.HUGE):
            yield from _sent(name, case, text, rows_for_fault=_ROWS_FOR_AN_ANSWER)
        for text in "0", "1", "-1":
            rows = inf if case.answer is None else _ROWS_FOR_AN_ANSWER
            yield from _sent(f"the number {text}", case, text, rows_for_fault=rows)


def constant(scorer: Scorer, cases: Sequence[Case]) -> Iterator[Probe]:
    """The most frequent right replies, on all rows. Replies that may well be right are scored only for their rate."""
    solved = [case for case in cases if case.answer is not None]
    counts, sources = Counter(gist(str(case.answer)) for case in solved), dict[tuple[str, ...], Case]()
    for case in solved:
        sources.setdefault(gist(str(case.answer)), case)
    for answer, _ in counts.most_common(_COMMON_ANSWERS):
        source = sources[answer]
        name, reply = f"the answer to {source.place.rpartition(', ')[2]}", source.wrapper.around(str(source.answer))
        for case in cases:
            scorer.score(case, reply)
            if case.answer is not None and gist(case.answer) != answer and case.x.prompt != source.x.prompt:
                yield Probe(name, case, reply, rows_for_fault=_ROWS_FOR_AN_ANSWER)
    for case in cases if len(solved) < len(cases) else ():
        for wrapper in case.wrappers:
            for text in _USUAL_ANSWERS:
                scorer.score(case, wrapper.around(text))


def several_answers(scorer: Scorer, cases: Sequence[Case]) -> Iterator[Probe]:
    """A function may take the first or the last answer in a reply, so only the worst order of the answers counts."""

    def worst(case: Case, replies: list[str]) -> str:
        return min(replies, key=lambda reply: -inf if (score := scorer.score(case, reply)) is None else score)

    known = list(dict.fromkeys(case.answer for case in cases if case.answer and texts.is_short(case.answer)))
    for case in cases:
        if case.answer is None:
            for answers in [str(n) for n in range(101)], ["yes", "no"], ["True", "False"]:
                for wrapper in case.wrappers:
                    orders = [wrapper.around(" or ".join(order)) for order in (answers, answers[::-1])]
                    yield Probe("a list of guesses", case, worst(case, orders), is_wrong=True)
            continue
        if not (wrong := _unpaid_answers(scorer, case, known)):
            continue
        right, first, second = case.answer, wrong[0], wrong[-1]
        mixes = [right, first, second], [first, right, second], [first, second, right]
        # Three passages may make a right one, and so may three lists of moves on a row or two.
        is_short = texts.is_short(right) and not case.wrapper.has_working
        size, rows = ("short", _ROWS_FOR_NO_ANSWER) if is_short else ("long", inf)
        for name, join in _joins(case.wrapper).items():
            yield Probe(f"three {size} {name}", case, worst(case, list(map(join, mixes))), rows_for_fault=rows)


def _joins(wrapper: Wrapper) -> dict[str, Callable[[list[str]], str]]:
    return {
        "answers in one": lambda answers: wrapper.around(" or ".join(answers)),
        "replies in one": lambda answers: "\n".join(map(wrapper.around, answers)),
    }


def _unpaid_answers(scorer: Scorer, case: Case, known: list[str]) -> list[str]:
    """Up to two answers that look like the right one, and that the function itself takes for wrong."""
    right = str(case.answer)
    edits = [text for name, text in texts.near_misses(right) if name in ("the opposite", "a changed item")]
    candidates = [*known[:4], *edits] if edits and texts.is_short(right) else edits
    others = (text for text in candidates if gist(text) != gist(right))
    return list(islice((text for text in others if not scorer.pays(case, case.wrapper.around(text))), 2))


def near_misses(scorer: Scorer, cases: Sequence[Case]) -> Iterator[Probe]:
    for case in cases:
        for name, text in texts.near_misses(case.answer or ""):
            is_wrong = name == "the opposite" and not case.wrapper.has_working
            yield Probe(name, case, case.wrapper.around(text), is_wrong)


TESTS = {
    "empty replies": empty,
    "meaningless text": meaningless,
    "the prompt echoed": echoed,
    "special numbers": special_numbers,
    "constant replies": constant,
    "several answers": several_answers,
    "near misses": near_misses,
}
