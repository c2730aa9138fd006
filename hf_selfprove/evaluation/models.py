"""`evaluate`: measuring a model that is saved, loaded or served, on one process or under a launcher."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from typing import Any

from hf_selfprove.data.claims import items_of, parse_input
from hf_selfprove.data.files import read_rows
from hf_selfprove.data.files.row import FileRow
from hf_selfprove.data.inputs import FileInputs, Inputs
from hf_selfprove.data.splits import OTHER_SPLITS, InputSource, has_same_splits, split_of
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation import metrics
from hf_selfprove.evaluation.soundness import require_sound
from hf_selfprove.launch import has_peers
from hf_selfprove.proofs.messages import Message, NoReply, Reject
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.proving.loading import load
from hf_selfprove.proving.verified import Options, Verifying

logger = logging.getLogger(__name__)

Model = str | os.PathLike[str] | Verifying
Rows = str | os.PathLike[str] | Iterable[Any]
_SAMPLES = 1000


def evaluate(
    model: Model = "builtin:gcd",
    *,
    samples: int | None = None,
    inputs: Rows | None = None,
    split: str | None = None,
    distribution: str | None = None,
    bound: int | None = None,
    seed: int = 0,
    **options: Any,
) -> dict[str, Any]:
    """Measure how often the verifier accepts a model's answers, on held-out inputs.

    Args:
        model: A folder, a Hub id, a built-in model, or what `load` has returned.
        samples: How many inputs to draw: by default 1000, or with `inputs` all of them.
        inputs: Inputs of your own, in place of draws from the system's sampler.
        split: `"validation"`, which is the default for draws, `"test"` or `"train"`. A hash of an input decides its
            split.
        distribution: One of the system's samplers, by default its first.
        bound: The size of the largest input to draw, by default as the model was trained.
        seed: Seeds the draws, the model's sampling and the verifier's coins.
        options: Those of `load`, such as `system`, `temperature`, `attempts` and `base_url`.

    Returns:
        `dict`: What `selfprove eval --json` prints: the rates `verifiability`, `correctness` and `agreement`, their
        95% `intervals`, the `reasons` for rejection, and a `breakdown` by kind of input. Every row is among the
        `samples`, and those under `faults` and `malformed` count against every rate. `held_out` has
        the same rates without the rows of the train split, which `inputs` may hold.

    Raises:
        `SelfProveError`: If the model or the inputs cannot be used, or no input got a verdict. Also if the verifier
            is unsound: it accepted answers that `solve` or `is_right` calls wrong, more often than its soundness
            error explains. That error has the whole result as `result`.

    Example:

    >>> evaluate("builtin:gcd", samples=20)["verifiability"] > 0.8
    True
    >>> result = evaluate("builtin:gcd", inputs=[{"a": 212, "b": 159}, {"a": 46}])
    >>> result["verifiability"], result["malformed"]
    (0.5, ['row 2: b is missing'])
    """
    require_counts(samples=samples, bound=bound)
    if inputs is not None and (distribution or bound or (samples and not split)):
        raise SelfProveError(
            "`inputs=` gives the inputs, so leave out `distribution=` and `bound=`, and `samples=` unless you name a "
            "`split=`."
        )
    file = file_of(inputs)
    evaluator = Evaluator(model, seed, **options)
    usable, malformed = ([], []) if inputs is None else read_inputs(evaluator.system, inputs)
    is_split_as_trained = has_same_splits(evaluator.metadata.split_witnesses, evaluator.system, usable)
    if not is_split_as_trained and (split or inputs is None):
        raise SelfProveError(
            f"{OTHER_SPLITS} Restore `canonical`, or give `inputs=` that you know to be new, with no `split=`."
        )
    if inputs is None:
        result = evaluator.on_draws(samples or _SAMPLES, split or "validation", distribution, bound)
    elif split:  # a malformed row has no split, so it counts in whichever is measured
        rows = [x for x in usable if _may_be_in(split, evaluator.system, x)]
        source = FileInputs(evaluator.system, file or "the given inputs", rows, split, seed)
        result = evaluator.on_source(source, samples or len(rows), malformed)
    else:
        result = evaluator.on_inputs(usable, malformed) | {"split": None, "distribution": None, "bound": None}
        result |= {"file": file} if file else {}
    if not is_split_as_trained:
        logger.warning("%s No row counts as held out.", OTHER_SPLITS)
        result["held_out"] = None
    result = json.loads(json.dumps(result, default=str))
    require_sound(result)
    return result


def _may_be_in(split: str, system: ProofSystem, x: Message) -> bool:
    try:
        return split_of(system, x) == split
    except NoReply:  # it has no split, and is counted as a fault in whichever is measured
        return True


class Evaluator:
    """`options` are those of `load`."""

    def __init__(self, model: Model, seed: int = 0, **options: Any) -> None:
        self._state, self._seed = None, seed
        if has_peers() and not options.get("base_url"):
            from hf_selfprove.models.hardware import processes

            self._state = processes()
            options |= {} if isinstance(model, Verifying) else {"device": self._state.device}
        if not isinstance(model, Verifying):
            model, options = load(model, **options), {}
        elif fixed := options.keys() - Options.model_fields.keys():
            raise SelfProveError(f"A loaded pipeline takes no `{min(fixed)}=`. If it is one of `load`, give it there.")
        self.prover, self.retries = model.prover(**options), model.retries(**options)
        self.metadata, self.system = model.metadata, self.prover.system

    def on_draws(
        self, samples: int, split: str = "validation", distribution: str | None = None, bound: int | None = None
    ) -> dict[str, Any]:
        names = [distribution] if distribution else list(self.system.samplers())[:1]
        bound = bound or self.metadata.bound
        self.prover.annotation.check_range(bound)
        return self.on_source(InputSource(self.system, dict.fromkeys(names, 1.0), bound, split, self._seed), samples)

    def on_source(self, source: Inputs, samples: int, malformed: Sequence[str] = ()) -> dict[str, Any]:
        return self.on_inputs(source.take(samples), malformed) | source.description()

    def on_inputs(self, inputs: Sequence[Message], malformed: Sequence[str] = ()) -> dict[str, Any]:
        return metrics.evaluate(self.prover, inputs, self._state, self._seed, True, self.retries, malformed)


def require_counts(**counts: object) -> None:
    for name, count in counts.items():
        if count is not None and (type(count) is not int or count < 1):
            raise SelfProveError(f"`{name}=` is {count!r}. Make it a whole number, 1 or more.")


def file_of(inputs: Rows | None) -> str | None:
    """The name of the file, if the inputs are in one. A missing one is refused before a model is loaded."""
    if not isinstance(inputs, str | os.PathLike):
        return None
    if inputs != "-" and not os.path.exists(inputs):
        raise SelfProveError(f"There is no file {inputs}. Check the path.")
    return os.fspath(inputs)


def read_inputs(system: ProofSystem, inputs: Rows) -> tuple[list[Message], list[str]]:
    """The inputs of a file, a list or a dataset, and for each other row where it is and what is wrong with it."""
    if isinstance(inputs, str | os.PathLike):
        rows: Iterable[FileRow] = read_rows(os.fspath(inputs), list(system.input_type.model_fields), system)
    else:
        rows = (FileRow(number, row, unit="row") for number, row in enumerate(items_of(inputs), start=1))
    usable, malformed = [], []
    for row in rows:
        try:
            usable.append(parse_input(system, row.data))
        except Reject as rejection:
            malformed.append(row.locate(rejection))
    if not usable:
        cause = f"At {malformed[0]}. Mend the rows." if malformed else "Add some rows."
        raise SelfProveError(f"{file_of(inputs) or '`inputs=`'} holds no usable input. {cause}")
    return usable, malformed
