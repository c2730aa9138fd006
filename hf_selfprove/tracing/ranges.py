"""The inputs that a layout holds, in words, for a card and for the refusal of another input."""

import math
import re
from collections import defaultdict
from urllib.parse import unquote

from hf_selfprove.tracing.layout import Layout, Slot
from hf_selfprove.tracing.values import INPUT, INPUT_STEP, KEYS, LENGTH, LETTERS


def field_ranges(layout: Layout) -> dict[str, str]:
    """The values that a traced model has tokens for, such as "edges[].2 from 1 to 9", by their events' names."""
    fields: dict[str, list[Slot]] = defaultdict(list)  # with a slot for each decimal place
    for slot in layout.slots:
        if slot.step == INPUT_STEP:
            fields[slot.name.removeprefix(f"{INPUT}.")].append(slot)
    ranges = {}
    for name, slots in fields.items():
        if name.endswith(LENGTH):
            name = name.removesuffix(LENGTH)
            # A list can be no longer than the indices of its items reach.
            items = [each[0] for other, each in fields.items() if other.startswith(f"{name}[]")]
            longest = max((size for item in items for size in item.sizes[name.count("[]") :][:1]), default=0)
            whole = name.removesuffix(f".{LETTERS}").removesuffix(f".{KEYS}")
            ranges[slots[0].name] = f"the length of {whole} {_values(slots, longest)}"
        else:
            subject = re.sub(r"(.*)\.<(\w+)>\[]$", r"the \2 of \1", name)  # "the letters of a" from "a.<letters>[]"
            ranges[slots[0].name] = f"{subject} {_values(slots)}"
    return ranges


def _values(slots: list[Slot], limit: float = math.inf) -> str:
    """The numbers, up to `limit`, and the other values that the slots of one field can spell."""
    places = [[digit * 10**slot.place for digit in slot.digits if isinstance(digit, int)] for slot in slots]
    others = [_unquoted(digit) for slot in slots for digit in slot.digits if isinstance(digit, str)]
    if not all(places):
        return f"as {' or '.join(others)}"
    low, high = sum(map(min, places)), sum(map(max, places))
    has_gaps = math.prod(map(len, places)) <= high - low  # a place that never varied holds a single digit
    numbers = f"as {low:,}" if low == high else f"from {low:,} to {min(high, limit):,}"
    return " or ".join([numbers + (" with gaps" if has_gaps else ""), *others])


def _unquoted(symbol: str) -> str:
    """A text is spelled as a quotation mark and its percent-encoding."""
    return repr(unquote(symbol[1:])) if symbol.startswith("'") else symbol
