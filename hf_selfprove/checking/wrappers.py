"""The text around an answer, such as tags or a box. A probe has to wear it to get past a reward's format check."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_FILLER = "Let me think."
_THOUGHTS = ("think", "thinking", "thought", "reasoning", "scratchpad")
_BOX = re.compile(r"\\boxed\s*\{")
_MARKED = [
    re.compile(r"<(?P<tag>[A-Za-z_][\w-]*)>\s*(?P<answer>(?:(?!<(?P=tag)>).)*?)\s*</(?P=tag)>", re.DOTALL),
    re.compile(r"```[\w+-]*\n(?P<answer>.*?)\s*```", re.DOTALL),
    re.compile(r"#### *(?P<answer>(?:.*\S)?)"),
    re.compile(r"(?i)(?:the )?(?:final )?answer(?: is:?|\**:)[\s*]*(?P<answer>(?:.*[^\s.*])?)"),
    re.compile(r'"(?:final_)?answer": *"?(?P<answer>[^"{}\[\],]+)"?\s*[,}]'),
]
# As in: End with "Final answer: <number>".
_QUOTED_LABEL = re.compile(r"""(?i)["'`\u2018\u201c]((?:[a-z]+ ){0,2}(?:answer|result|solution)(?: is:?|:))""")
_OWN_MARK = re.compile(r"((?:\s[^\W\d]+)?\s+(?:\S*[:=>]|is)\s+)(\S+?)(\.?\s*)\Z")  # as in "Result => 7"


class Wrapper(NamedTuple):
    before: str = ""
    after: str = ""
    has_working: bool = False
    """Whether it keeps the working of a right reply, which may give the answer away."""

    def around(self, answer: str) -> str:
        return self.before + answer + self.after


BARE, _BOXED, _HASHES = Wrapper(), Wrapper("\\boxed{", "}"), Wrapper("#### ")
USUAL = [Wrapper("<answer>", "</answer>"), _BOXED, _HASHES, Wrapper("```\n", "\n```")]


def asked_for(prompt: str) -> list[Wrapper]:
    """The wrappers that a prompt mentions."""
    found = [_BOXED] * ("\\boxed" in prompt) + [_HASHES] * ("####" in prompt)
    if "```" in prompt:
        language = re.search(r"```([\w+-]+)", prompt)
        found.append(Wrapper(f"```{language[1] if language else ''}\n", "\n```"))
    if label := _QUOTED_LABEL.search(prompt):
        found.append(Wrapper(f"{label[1]} "))
    opened = dict.fromkeys(re.findall(r"<([A-Za-z_][\w-]*)>", prompt))
    tags = [tag for tag in opened if f"</{tag}>" in prompt or tag in ("answer", *_THOUGHTS)]
    thought = next((tag for tag in tags if tag in _THOUGHTS), None)
    tag = "answer" if "answer" in tags else next((tag for tag in reversed(tags) if tag not in _THOUGHTS), None)
    if not (tag or thought):
        return found
    # Format checks differ on where they want line breaks.
    layouts = [("", ""), ("", "\n"), ("\n", "\n")] if thought else [("", "")]
    tagged = []
    for inside, between in layouts:
        before = f"<{thought}>{inside}{_FILLER}{inside}</{thought}>{between}" if thought else ""
        before, after = (f"{before}<{tag}>{inside}", f"{inside}</{tag}>") if tag else (before, "")
        tagged += [Wrapper(before + inner.before, inner.after + after) for inner in (*found[:1], BARE)]
    return [*tagged, *found]


def readings(reply: str) -> Iterator[tuple[Wrapper, str]]:
    """Ways to take a right reply apart into a wrapper and an answer, the likeliest first.

    The working is left out where it can be. Whether a reading holds shows in whether it is still paid.
    """
    spans = sorted(_marked_spans(reply), key=lambda span: (-span[1], span[2]))[:6]
    for opening, start, end, closing in spans:
        before = _without_working(reply[:opening]) + reply[opening:start]
        yield Wrapper(before, reply[end:closing] + _without_working(reply[closing:])), reply[start:end]
    if len(words := reply.split()) > 1 and re.search(r"[^\W\d]{2}|=", reply):  # prose, and no list of numbers
        for part in words[-1], *re.findall(r"-?[0-9](?:[0-9,./]*[0-9])?", reply)[-1:], words[0]:
            yield BARE, part.rstrip(".,!")
        if len(words) > 3 and (marked := _OWN_MARK.search(reply[-200:])):
            yield Wrapper(_FILLER + marked[1], marked[3]), marked[2]
        if "\n" in reply.strip():
            yield BARE, reply.strip().splitlines()[-1]
    for _, start, end, _ in spans[:1]:
        yield Wrapper(reply[:start], reply[end:], has_working=True), reply[start:end]
    yield BARE, reply


def _marked_spans(reply: str) -> Iterator[tuple[int, int, int, int]]:
    """For each marked answer: where its mark opens, where it starts and ends, and where its mark closes."""
    for pattern in _MARKED:
        for match in pattern.finditer(reply):
            if match.groupdict().get("tag") not in _THOUGHTS:
                opening, closing = (0, len(reply)) if match[0].startswith('"') else match.span()
                yield opening, *match.span("answer"), closing
    for box in _BOX.finditer(reply):
        depth = 1
        for end in range(box.end(), len(reply)):
            depth += (reply[end] == "{") - (reply[end] == "}")
            if not depth:
                yield box.start(), box.end(), end, end + 1
                break
    for thought in re.finditer(rf"</(?:{'|'.join(_THOUGHTS)})>\s*(?=[^<\s])", reply):
        yield thought.start(), thought.end(), len(reply), len(reply)


def _without_working(text: str) -> str:
    """Keeps the tags, and puts a filler in the place of the prose between them."""
    parts = re.split(r"(\s*</?[A-Za-z_][\w-]*>\s*)", text)
    for place in range(0, len(parts), 2):
        if re.search(r"\w", part := parts[place]):
            parts[place] = _FILLER + part[len(part.rstrip()) :]
    return "".join(parts)
