"""The widths and the vocabulary of a traced scratchpad, which are fitted to sample runs and saved with a model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proofs.messages import Unfit
from hf_selfprove.tracing.digits import Speller, Token, width_of
from hf_selfprove.tracing.source import refused
from hf_selfprove.tracing.values import INPUT_STEP, SOUGHT, Event, is_message_step, symbol

MAX_VOCABULARY, MAX_TOKENS, MAX_WIDTH = 30_000, 15_000, 24
_SMALLER = "Use smaller inputs (`bound=` limits the drawn ones)"
_MARGIN = 1.5  # a run may be this much longer than any sample


class Slot(NamedTuple):
    """One digit position of one step's result. Every combination of its indices, digits and carries is a token."""

    step: str
    name: str
    place: Annotated[int, Field(ge=0, le=2 * MAX_WIDTH)]
    sizes: tuple[Annotated[int, Field(ge=1)], ...]
    """For a cell of a list: how many values each of its indices can take."""
    digits: Annotated[tuple[int | str, ...], Field(min_length=1)]
    carries: Annotated[tuple[int | None, ...], Field(min_length=1)]

    @property
    def size(self) -> int:
        return prod(self.sizes) * len(self.digits) * len(self.carries)


class Layout(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    solver: str
    """A digest of the program that was traced."""
    widths: dict[str, Annotated[int, Field(ge=2, le=MAX_WIDTH)]]
    by_right: list[str]
    """This and `widths` are the arguments of `Speller`."""
    constants: dict[str, int | str]
    """Variables that held one value in every sample, and so are never written."""
    slots: list[Slot]
    usual_tokens: int = Field(ge=1)
    """The mean length of the sample runs."""
    max_tokens: int = Field(ge=1, le=MAX_TOKENS)
    spelled: list[str] = []
    """The fields of text whose letters the solver reads. Any other text is one token."""
    seeks: list[str] = []
    """The steps that restate the indices of a look-up, or the operands of ==. A layout of release 0.2.0 has none."""
    skips_guards: bool = False
    """False in a layout of release 0.2.0, whose model has learned to write the working of a check that only raises."""

    @model_validator(mode="after")
    def _is_small(self) -> Self:
        if sum(slot.size for slot in self.slots) > MAX_VOCABULARY:
            raise ValueError(f"it has over {MAX_VOCABULARY:,} tokens")
        return self

    @cached_property
    def words(self) -> dict[Token, str]:
        tokens = (
            Token(step, name, place, *rest)
            for step, name, place, sizes, digits, carries in self.slots
            for rest in product(product(*map(range, sizes)), digits, carries)
        )
        return {token: word_of(token) for token in tokens}

    @cached_property
    def tokens(self) -> dict[str, Token]:
        return {word: token for token, word in self.words.items()}

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self.widths, frozenset(self.by_right))

    def spell(self, event: Event) -> list[str]:
        """Raises `Unfit` for a value, a length or a branch that the samples gave no tokens to."""
        if event.operation == "seek" and event.step not in self.seeks:
            return []
        try:
            return [self.words[token] for token in _tokens(self._speller, self.constants, event)]
        except KeyError:
            raise Unfit(event.name) from None


def word_of(token: Token) -> str:
    """Such as `31:total.0=7,1`: step 31 gives the units of `total` the digit 7, and carries 1."""
    name = "" if token.name.startswith("$") else token.name.rpartition("/")[2]
    if name.count("[]") == len(token.indices) and token.indices:
        name = name.replace("[]", "[{}]").format(*token.indices)
    elif token.indices:
        name += "".join(f"[{number}]" for number in token.indices)
    return f"{token.step}:{name}.{token.place}={token.digit}" + ("" if token.carry is None else f",{token.carry}")


def _tokens(speller: Speller, constants: dict[str, Any], event: Event) -> Iterable[Token]:
    """An event's tokens. A variable that was constant in the samples has none, and has to keep its value."""
    gives_remainder = event.operation == "divide" and event.operands[2].name not in constants
    if event.name not in constants or is_message_step(event.step) or gives_remainder:
        return speller.tokens(event)
    if symbol(event.value) != constants[event.name]:
        raise Unfit(event.name)
    return ()


def fit_layout(runs: Sequence[Sequence[Event]], solver: str, spelled: list[str], finds_constants: bool) -> Layout:
    """With `finds_constants`, variables that have one value in all `runs` are left out of the scratchpad."""
    seeks = _useful_seeks(runs)
    runs = [[event for event in run if event.operation != "seek" or event.step in seeks] for run in runs]
    values: dict[str, set[int | str]] = defaultdict(set)
    sources: dict[str, set[str | None]] = defaultdict(set)  # the variables that each variable is computed from
    divisions: set[tuple[Any, ...]] = set()  # quotient, divisor and remainder
    longer_left: Counter[str] = Counter()  # for each product, the total of bits by which its left operand is longer
    always_written: set[str] = set()
    lines: dict[str, tuple[str, int]] = {}
    for step, line, operation, name, _, value, operands in (event for run in runs for event in run):
        values[name].add(symbol(value))
        lines[name] = line
        if operation in ("loop_end", "range_test", "seek") or step == INPUT_STEP or not finds_constants:
            always_written.add(name)
        if operation == "divide":
            sources[name].add(operands[0].name)
            divisions.add((name, operands[1].name or operands[1].value, operands[2].name))
            # The quotient is made as wide as a constant dividend, or its top digit could count very many subtractions.
            if not operands[0].name:
                values[name].add(operands[0].value)
        elif operation not in ("compare", "remainder"):
            sources[name].update(operand.name for operand in operands)
        if operation == "range_test":
            values[name].add(operands[0].value)
        # A key that is looked up has to have the same digits as the stored ones.
        if SOUGHT in name and operation != "seek":
            sources[name].add(stored := name.replace(SOUGHT, "[]"))
            sources[stored].add(name)
        if operation == "multiply" and type(value) is int:
            longer_left[step] += abs(operands[0].value).bit_length() - abs(operands[1].value).bit_length()

    by_right = frozenset(step for step, bits in longer_left.items() if bits > 0)
    speller = Speller(_widths(values, sources, divisions), by_right)
    for name, width in speller.widths.items():
        if width > MAX_WIDTH:
            raise refused(lines[name], f"a value of over {MAX_WIDTH} digits", f"{_SMALLER}, or smaller constants")
    constants = {name: min(seen) for name, seen in values.items() if len(seen) == 1 and name not in always_written}
    seen: set[Token] = set()
    lengths = []
    for run in runs:
        tokens = [token for event in run for token in _tokens(speller, constants, event)]
        seen.update(tokens)
        lengths.append(len(tokens))
    slots, longest = list(_slots(seen, speller)), int(_MARGIN * max(lengths))
    if longest > MAX_TOKENS:
        raise SelfProveError(
            f"A traced run takes {max(lengths):,} tokens, and the limit is {MAX_TOKENS / _MARGIN:,.0f}. {_SMALLER}."
        )
    if (size := sum(slot.size for slot in slots)) > MAX_VOCABULARY:
        what = f"a program of {size:,} different tokens, where the limit is {MAX_VOCABULARY:,}. This line needs most"
        line = lines[max((slot for slot in slots if slot.name), key=lambda slot: slot.size).name]
        raise refused(line, what, f"{_SMALLER}, or fewer and shorter lists")
    return Layout(
        solver=solver,
        widths=dict(speller.widths),
        by_right=sorted(speller.by_right),
        constants=constants,
        slots=slots,
        usual_tokens=sum(lengths) // len(lengths),
        max_tokens=longest,
        spelled=sorted(spelled),
        seeks=sorted(seeks),
        skips_guards=True,
    )


def _useful_seeks(runs: Sequence[Sequence[Event]]) -> set[str]:
    """The steps that look into more than one list, or that restate a value of one token."""
    seen: dict[str, set[Any]] = defaultdict(set)
    for event in (event for run in runs for event in run if event.operation == "seek"):
        seen[event.step].add(event.indices[:-1] or symbol(event.value))

    def is_short(value: Any) -> bool:
        return type(value) is not int or width_of(min(0, value), max(0, value)) == 1

    return {step for step, values in seen.items() if len(values) > 1 and all(map(is_short, values))}


def _widths(values: dict[str, set[Any]], sources: dict[str, set[Any]], divisions: set[Any]) -> dict[str, int]:
    """A variable is as wide as its values need, and as any that it is computed from, so that their places line up."""
    numbers = {name: ints for name, seen in values.items() if (ints := [each for each in seen if type(each) is int])}
    widths = {name: width_of(min(0, *ints), max(0, *ints)) for name, ints in numbers.items()}
    while True:
        for quotient, divisor, remainder in divisions:
            # In a long division the remainder starts as the whole dividend, so it needs the quotient's width.
            if (width_of(0, divisor) if isinstance(divisor, int) else widths.get(divisor, 1)) > 1:
                sources[remainder].add(quotient)
        wider = {name: max([width, *(widths.get(each, 1) for each in sources[name])]) for name, width in widths.items()}
        if wider == widths:
            break
        widths = wider
    return {name: width for name, width in widths.items() if width > 1}


def _slots(tokens: set[Token], speller: Speller) -> Iterator[Slot]:
    """The slots of the tokens that were seen, widened for inputs that were not.

    A slot gets every value between its least and its greatest, and a computed top digit gets one more on each side.
    """
    groups: dict[tuple[str, str, int, int], list[Token]] = defaultdict(list)
    for token in tokens:
        groups[token.step, token.name, token.place, len(token.indices)].append(token)
    for (step, name, place, _), group in sorted(groups.items()):
        sizes = tuple(max(numbers) + 1 for numbers in zip(*(token.indices for token in group), strict=True))
        digits = [token.digit for token in group if isinstance(token.digit, int)]
        width = speller.widths.get(name, 1)
        if len(set(digits)) > 1 and place < width - 1:
            digits += [0, 9]
        elif len(set(digits)) > 1 and place and step != INPUT_STEP:
            digits += [min(digits) - (min(digits) < 0), max(digits) + 1]
        symbols = sorted({token.digit for token in group if isinstance(token.digit, str)})
        carries = [token.carry for token in group if token.carry is not None]
        no_carry = [None] if len(carries) < len(group) else []
        yield Slot(step, name, place, sizes, (*_between(digits), *symbols), (*_between(carries), *no_carry))


def _between(numbers: list[int]) -> range:
    return range(min(numbers), max(numbers) + 1) if numbers else range(0)
