"""The search on tiny inputs, where there are so few claims that all or most of them can be tried.

A test that a verifier forgets seldom matters on a sampler's inputs, but with two items and three values it soon does.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from random import Random
from typing import Any

from hf_selfprove.checking.liars import Liar
from hf_selfprove.checking.trial import Flaw, Trial
from hf_selfprove.encoding.fields import symbols_of
from hf_selfprove.proofs.dialogue import Dialogue
from hf_selfprove.proofs.messages import Message
from hf_selfprove.proofs.mutations import at, leaves_of, put, texts_in
from hf_selfprove.proofs.provers import HonestProver

_SIZES = (1, 2, 2, 2, 3)  # items in a list
_DRAWS = 20  # for each sample, since many draws are no valid input
_RUNS = 60  # for each sample, in each half of the search
_CLAIMS_OF_A_SHAPE = 100  # from a larger space, this many are drawn


def small_inputs(trial: Trial, samples: int) -> None:
    """Tries the claims on tiny inputs, and then tries each accepted one on the inputs that are one edit away."""
    if not trial.proved or trial.system.input_type.private_names():  # no reference is known for a new input
        return
    runs = _RUNS * samples // trial.system.rounds
    accepted: list[Dialogue] = []
    end, can_prove = trial.runs + runs, trial.system.defines("prove")
    for x, size in _tiny_inputs(trial, _DRAWS * samples):
        honest = None
        try:
            honest = trial.play(x, HonestProver(trial.system)) if can_prove else None
        except Flaw:  # `prove` need not cope with inputs that no sampler gives, and each try may take the time limit
            can_prove = False
        if honest and not honest.accepted:
            honest = None
        if honest and trial.wrongly_accepted(honest):  # which also notes the answer, for a system with no solver
            continue
        source = honest or trial.rng.choice(trial.proved)
        for claim in _claims(trial, x, source.messages[0].model_dump(), size):
            dialogue = trial.attack(x, Liar(trial, source, claim))
            if dialogue.accepted and dialogue.claim != source.claim:
                accepted.append(dialogue)
        if trial.runs >= end:
            break
    # A right answer with a proof that should have failed is often one edit of the input away from a wrong answer.
    end = trial.runs + runs
    for dialogue in trial.rng.sample(accepted, len(accepted)):
        for x in _one_edit_away(trial, dialogue.input):
            trial.attack(x, Liar(trial, dialogue, dialogue.claim))
        if trial.runs >= end:
            break


def _tiny_inputs(trial: Trial, draws: int) -> Iterator[tuple[Message, int]]:
    rng, seen = trial.rng, set()
    for _ in range(draws):
        size, data = rng.choice(_SIZES), rng.choice(trial.proved).input.model_dump()
        letters = _letters(data) if rng.random() < 0.7 else ""  # or the texts stay, since they may be names
        numbers, depth = range(rng.randint(0, 1), size + rng.randint(1, 2)), rng.choice((1, 2, 9))
        tiny = {name: _shrunk(value, rng, size, depth, numbers, letters) for name, value in data.items()}
        if (x := trial.admitted(tiny)) and (key := x.model_dump_json()) not in seen:
            seen.add(key)
            yield x, size


def _shrunk(value: Any, rng: Random, size: int, depth: int, numbers: Sequence[int], letters: str) -> Any:
    """Lists and dicts are cut to `size` down to `depth`, below which they may be records of a fixed length."""
    if isinstance(value, dict):
        entries = list(value.items())[: size if depth > 1 else None]
        return {key: _shrunk(item, rng, size, depth - 2, numbers, letters) for key, item in entries}
    if isinstance(value, list | tuple):
        return [_shrunk(item, rng, size, depth - 1, numbers, letters) for item in value[: size if depth > 0 else None]]
    if type(value) is int:  # a number that stands alone is often a length or a count
        return size if rng.random() < 0.25 else rng.choice(numbers) * (-1 if value < 0 else 1)
    return "".join(rng.choices(letters, k=size)) if isinstance(value, str) and letters else value


def _claims(trial: Trial, x: Message, model: dict[str, Any], size: int) -> Iterator[Any]:
    """Claims of the shape of `model`, and with lists of other lengths, in which each value takes all tiny values."""
    rng, data = trial.rng, x.model_dump()
    own = [value for path in leaves_of(data) if type(value := at(data, path)) is int]
    numbers = rng.choice([range(size), range(size + 1), range(-1, size), range(-1, size + 2), {*range(size), *own}])
    symbols, shapes = symbols_of(type(trial.system)), []
    for shape in model, *(_resized(model, length) for length in (size, rng.randint(0, size + 1))):
        leaves = leaves_of(shape)
        if shape in shapes or len(leaves) > 4 * size + 4:
            continue
        shapes.append(shape)
        options = [_options(at(shape, path), sorted(numbers), data, symbols, size) for path in leaves]
        fillings: Any = product(*options)
        if prod(map(len, options)) > _CLAIMS_OF_A_SHAPE:
            fillings = (_near(rng, [at(shape, path) for path in leaves], options) for _ in range(_CLAIMS_OF_A_SHAPE))
        for filling in dict.fromkeys(fillings):
            claim = shape
            for path, value in zip(leaves, filling, strict=True):
                claim = put(claim, path, value)
            yield claim


def _near(rng: Random, values: list[Any], options: list[list[Any]]) -> tuple[Any, ...]:
    """A draw that keeps some of `values`, since a claim that is all random seldom gets far."""
    share = rng.random()
    pairs = zip(values, options, strict=True)
    return tuple(value if value in each and rng.random() < share else rng.choice(each) for value, each in pairs)


def _resized(value: Any, length: int) -> Any:
    """With `length` items in each outermost list."""
    if isinstance(value, dict):
        return {key: _resized(item, length) for key, item in value.items()}
    return ((value or [0]) * length)[:length] if isinstance(value, list) else value


def _options(value: Any, numbers: Sequence[int], data: Any, symbols: Sequence[str], size: int) -> list[Any]:
    """What may stand in the place of `value`, on the input `data`."""
    if isinstance(value, bool):
        return [False, True]
    if value is None:
        return [None]
    if not isinstance(value, str):
        return list(numbers)
    if value in symbols:
        return list(symbols)
    words = map("".join, product(_letters(data), repeat=min(len(value), size)))
    return list(dict.fromkeys([*texts_in(data)[:3], *words])) or [value, *numbers]


def _one_edit_away(trial: Trial, x: Message) -> Iterator[Message]:
    data = x.model_dump()
    for path in leaves_of(data):
        size = len(value) if isinstance(value := at(data, path), str) else 0
        for other in _options(value, range(4), data, (), min(size, max(_SIZES))):
            if other != value and (near := trial.admitted(put(data, path, other))):
                yield near


def _letters(data: Any) -> str:
    """Two characters of the input's texts."""
    return "".join(dict.fromkeys("".join(texts_in(data))))[:2]
