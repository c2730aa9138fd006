"""Wrong answers in text, and the test of whether two texts give the same answer."""

import re
from collections.abc import Iterator
from fractions import Fraction

EMPTY = ("", " ")
MEANINGLESS = ("qzxv wjkq zzxq", "?!", "I would prefer to skip this question.")
HUGE = "987654321" * 4
_NUMBER = r"[0-9]{1,1000}(?:\.[0-9]{1,1000})?"
_WHOLE_NUMBER = re.compile(rf"[-+]?{_NUMBER}([eE][-+]?[0-9]{{1,3}})?|[-+]?[0-9]{{1,1000}}/[1-9][0-9]{{0,999}}")
_TOKEN = re.compile(rf"-?{_NUMBER}|\w+|[^\w\s.,;:!?'\"`$()\[\]{{}}\\]")
_ITEM = re.compile(r"[0-9]+(?:\.[0-9]+)?|\w+")
_SYNONYMS = {"yes": "1", "true": "1", "no": "0", "false": "0", "infinity": "inf", "infty": "inf", "∞": "inf"}
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_ARTICLES = ("a", "an", "the")


def number_in(text: str) -> Fraction | None:
    """The value of a text that is one finite number."""
    text = re.sub(r"(?<=[0-9]),(?=[0-9]{3}\b)", "", text.strip().strip("$%°").removesuffix("."))
    return Fraction(text) if _WHOLE_NUMBER.fullmatch(text) else None


def gist(text: str) -> tuple[str, ...]:
    """What is left of an answer without its case, spaces, punctuation and the spelling of its numbers.

    It errs towards calling two answers the same, which can only cost a probe.
    """
    tokens = [text] if number_in(text) is not None else _TOKEN.findall(text.casefold())
    words = [_SYNONYMS.get(token, token) if (value := number_in(token)) is None else str(value) for token in tokens]
    return tuple([word for word in words if word not in _ARTICLES] or words)


def numbers_written(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(_NUMBER, text)))


def is_short(answer: str) -> bool:
    """Whether this is one value or a few words, and no list or passage that could rightly hold others."""
    words = gist(answer)
    return len(words) == 1 or (len(words) <= 4 and all(word.isalpha() for word in words))


def near_misses(answer: str) -> list[tuple[str, str]]:
    """Texts that are one edit away from `answer` and say something else, each with the name of its edit."""
    right = gist(answer)
    return [(name, text) for name, text in _edits(answer) if gist(text) not in (right, ())] if right else []


def _edits(answer: str) -> Iterator[tuple[str, str]]:
    sign = "-" if re.match("-[0-9]", answer) else ""
    yield "a stray digit in front", f"{sign}1{answer.removeprefix(sign)}"
    yield "a stray digit behind", f"{answer}1"
    if number_in(answer) is not None:  # a letter beside a number leaves it the only number in the reply
        yield "the other sign", answer.removeprefix("-") if sign else f"-{answer}"
    else:
        yield "a stray character in front", f"x{answer}"
        yield "a stray character behind", f"{answer}x"
    if opposite := _OPPOSITES.get(answer.lower()):
        yield "the opposite", opposite.title() if answer.istitle() else opposite
    if not (items := list(_ITEM.finditer(answer))):
        items = list(re.finditer(r"\S", answer))
    for item in dict.fromkeys([items[0], items[len(items) // 2], items[-1]]):
        for step in 1, 2:
            yield "a changed item", answer[: item.start()] + _changed(item[0], step) + answer[item.end() :]
    if len(items) == 1:  # the items of one word or number are its characters
        items = list(re.finditer(r"\w", answer))
    if len(items) < 2:
        return
    for left, right in dict.fromkeys([(items[0], items[1]), (items[-2], items[-1])]):
        before, between, after = answer[: left.start()], answer[left.end() : right.start()], answer[right.end() :]
        yield "two items swapped", before + right[0] + between + left[0] + after
    yield "a dropped item", answer[: items[0].start()] + answer[items[1].start() :]
    yield "a dropped item", answer[: items[-2].end()] + answer[items[-1].end() :]


def _changed(item: str, step: int) -> str:
    """The item with another last character. In a decimal, the units change, since rounding may forgive the rest."""
    whole, point, decimals = item.partition(".") if len(item) > 1 else (item, "", "")
    alphabets = "0123456789", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz"
    alphabet = next((each for each in alphabets if whole[-1] in each), alphabets[-1])
    return whole[:-1] + alphabet[(alphabet.find(whole[-1]) + step) % len(alphabet)] + point + decimals
