"""The scratchpads of traced solvers. A model goes on training only if they stay the same, token for token.

Run with a release installed and `tests` on the path, in the release's folder here, this writes its traces.json.
"""

import hashlib
import json
import tempfile
from pathlib import Path
from random import Random

from programs import Generator, fitted, program, scratchpad

GUARDED = "if b * b > 81:\n    raise ValueError\nyield Answer(answer=[b + len(xs)])"


def inputs_of(system):
    return [system.samplers()["any"](Random(seed), 30) for seed in range(4)]


def without_seeks(words):
    """A stored layout lists its seeks, so a model that was trained with none is taught none."""
    return [word for word in words if "~:" not in word]


def fingerprint(folder, seed):
    """A hash of a generated solver's digest, its vocabulary and some transcripts."""
    system = program(folder, Generator(seed).body())
    annotation = fitted(system, inputs := inputs_of(system))
    written = [without_seeks(annotation.prompt(x) + scratchpad(annotation, x)) for x in inputs]
    text = json.dumps([annotation.layout.solver, without_seeks(annotation.vocabulary()), written])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Path("traces.json").open("x") as file:
        guarded = program(Path(folder), GUARDED)
        annotation = fitted(guarded, inputs := inputs_of(guarded))
        saved = {"layout": annotation.layout.model_dump(), "words": [scratchpad(annotation, x) for x in inputs]}
        fingerprints = [fingerprint(Path(folder), seed) for seed in range(40)]
        json.dump({"fingerprints": fingerprints, "guarded": saved}, file, separators=(",", ":"))
