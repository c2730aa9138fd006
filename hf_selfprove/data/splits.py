"""Hash splits, and seeded draws that respect them."""

import hashlib
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice
from random import Random
from typing import Self, TypeGuard

from hf_selfprove.data.variations import Variations
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.distributions import distributions_of, only_variations, without_variations
from hf_selfprove.proofs.faults import SystemFault
from hf_selfprove.proofs.guard import canonical_of
from hf_selfprove.proofs.messages import Message, NoReply
from hf_selfprove.proofs.prompts import prompt_key, row_prompt
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proofs.workers import reusing_workers

SPLITS = ("train", "validation", "test")
OTHER_SPLITS = (
    "The system's `canonical` has changed since the model was trained, so the inputs that it now holds out may have "
    "been trained on."
)
_PATIENCE = 20_000
_FRUITLESS = 500  # variations in a row that give no new input of a split, after which there are few left
_WITNESSES = 32


def split_of(system: ProofSystem, x: Message) -> str:
    """Raises `NoReply` if the system's `canonical` fails."""
    try:
        return split_by(system.canonical(x))
    except Exception:  # the guard words the error, but its timer would slow down every draw
        return split_by(canonical_of(system, x))


def is_in_split(system: ProofSystem, x: Message, split: str, if_faulty: bool = False) -> bool:
    """By default, an input on which `canonical` fails is in none, so that it costs one row."""
    try:
        return split_of(system, x) == split
    except NoReply:
        return if_faulty


def split_by(canonical: str) -> str:
    """90% train, 5% validation, 5% test. Changing this would leak test inputs into every saved model."""
    digest = hashlib.blake2b(canonical.encode(), digest_size=8).digest()
    bucket = int.from_bytes(digest, "big") % 100
    return "train" if bucket < 90 else "validation" if bucket < 95 else "test"


def split_witnesses(system: ProofSystem, inputs: Iterable[Message]) -> dict[str, str]:
    """Digests of a few inputs, each with a digest of its canonical form, by which a changed `canonical` shows.

    The inputs are fixed draws, or those given if the system has no sampler. A model records only the digests.
    """
    return dict(islice(_canonical_digests(system, inputs), _WITNESSES))


def has_same_splits(witnesses: Mapping[str, str], system: ProofSystem, inputs: Iterable[Message]) -> bool:
    """False if `canonical` now gives another text for one of the inputs that a model has recorded."""
    digests = _canonical_digests(system, inputs) if witnesses else ()
    return all(witnesses.get(key, canonical) == canonical for key, canonical in digests)


def _canonical_digests(system: ProofSystem, inputs: Iterable[Message]) -> Iterator[tuple[str, str]]:
    def digest(text: str) -> str:
        return hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()

    rng = Random("witnesses")
    draws = [sampler(rng, system.bounds[1]) for sampler in [*system.samplers().values()][:1] for _ in range(_WITNESSES)]
    for x in draws or inputs:
        if isinstance(x, system.input_type):
            with suppress(NoReply):
                yield (
                    digest(x.model_dump_json(exclude_defaults=True) + prompt_key(row_prompt(x))),
                    digest(canonical_of(system, x)),
                )


def describe(distribution: Mapping[str, float]) -> str:
    distribution = {name: weight for name, weight in distribution.items() if weight}
    total = sum(distribution.values())
    parts = [f"{weight / total:.0%} {name}" for name, weight in distribution.items()]
    return " + ".join(parts if len(parts) > 1 else distribution)


@dataclass(frozen=True)
class InputSource:
    """A mixture of a system's samplers, restricted to one split. Repeated draws stay in."""

    system: ProofSystem
    distribution: Mapping[str, float]
    bound: int
    split: str
    seed: int = 0

    def __post_init__(self) -> None:
        if self.split not in SPLITS:
            raise unknown("split", self.split, SPLITS)
        if not self.distribution:
            raise SelfProveError(
                f"The system {self.system.name!r} has no sampler, so give it inputs of yours, with `inputs=`.",
                f"The system {self.system.name!r} has no sampler, so it needs inputs of yours. Give them with --file, "
                "or in a recipe with data.inputs.",
            )
        for name in self.distribution.keys() - distributions_of(self.system):
            raise unknown("distribution", name, distributions_of(self.system))
        self.system.check_bound(self.bound)

    @cached_property
    def variations(self) -> Variations:
        """Of the other samplers in the mixture, or else of the system's first."""
        samplers = self.system.samplers()
        names = sorted(samplers.keys() & self.distribution) or [*samplers][:1]
        return Variations(self.system, names, self.bound, is_for_training=self.split == "train")

    def unvaried(self) -> Self:
        return replace(self, distribution=without_variations(self.system, self.distribution))

    def varied(self) -> Self:
        return replace(self, distribution=only_variations(self.distribution))

    def stream(self, chunk: int = 0) -> Iterator[Message]:
        """Draws without end. Streams of different chunks are independent."""
        return (x for x, _ in self.draws(chunk))

    def draws(self, chunk: int = 0) -> Iterator[tuple[Message, bool]]:
        """Each input of `stream`, and whether it is a variation, which no one has asked for by name."""
        rng = Random(f"{self.seed}/{self.split}/{chunk}")
        names = sorted(self.distribution)
        samplers = list(map(self.system.samplers().get, names))
        sums = list(accumulate(self.distribution[name] for name in names))
        while True:
            for _ in range(_PATIENCE):
                if not (sampler := samplers[bisect(sums, rng.random() * sums[-1], hi=len(sums) - 1)]):
                    if self.takes(x := self.variations.draw(rng)):
                        yield x, True
                        break
                    continue
                if not isinstance(x := sampler(rng, self.bound), self.system.input_type):
                    raise SystemFault(f"A sampler of {self.system.name!r} gave no {self.system.input_type.__name__}.")
                if is_in_split(self.system, x, self.split):
                    yield x, False
                    break
            else:
                try:
                    x and split_of(self.system, x)
                except NoReply as fault:
                    raise SystemFault(fault) from None
                raise SelfProveError(f"No input up to {self.bound} falls in the {self.split} split. Raise the bound.")

    def takes(self, variation: Message | None) -> TypeGuard[Message]:
        return bool(
            variation and is_in_split(self.system, variation, self.split) and self.variations.is_solved(variation)
        )

    def description(self) -> dict[str, object]:
        """For the record of an evaluation."""
        return {"split": self.split, "distribution": describe(self.distribution), "bound": self.bound}

    @reusing_workers()
    def take(self, count: int) -> list[Message]:
        """Variations alone are distinct, lest one held-out empty list fill the sample. So there may be fewer."""
        if any(map(self.distribution.get, self.system.samplers())):
            return list(islice(self.stream(), count))
        rng, tried, found = Random(f"{self.seed}/{self.split}"), set[str](), dict[str, Message]()
        fruitless = 0
        while len(found) < count and (fruitless := fruitless + 1) < _FRUITLESS:
            if (x := self.variations.draw(rng)) and (text := x.model_dump_json()) not in tried:
                tried.add(text)
                if self.takes(x) and (key := canonical_of(self.system, x)) not in found:
                    found[key], fruitless = x, 0
        return list(found.values())
