"""Four ways to damage a share of a text's characters."""

import string
from collections.abc import Callable
from random import Random

LEVELS = (0.2, 0.4, 0.6, 0.8, 1.0)


def deleted(text: str, share: float, rng: Random) -> str:
    gone = set(rng.sample(range(len(text)), round(share * len(text))))
    return "".join(character for place, character in enumerate(text) if place not in gone)


def front_cut(text: str, share: float, rng: Random) -> str:
    return text[round(share * len(text)) :]


def back_cut(text: str, share: float, rng: Random) -> str:
    return text[: len(text) - round(share * len(text))]


def replaced(text: str, share: float, rng: Random) -> str:
    """Digits become other digits, and letters other letters, so that the text keeps its look."""
    characters, places = list(text), [place for place, character in enumerate(text) if character.isalnum()]
    for place in rng.sample(places, round(share * len(places))):
        kind = string.digits if text[place].isdigit() else string.ascii_lowercase
        characters[place] = rng.choice(kind.replace(text[place], ""))
    return "".join(characters)


DAMAGES: dict[str, Callable[[str, float, Random], str]] = {
    "Deletion": deleted,
    "Front cut": front_cut,
    "Back cut": back_cut,
    "Replacement": replaced,
}
