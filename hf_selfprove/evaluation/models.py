"""`evaluate`: measuring a model that is saved, loaded or served, on one process or under a launcher."""

import gc
import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

from hf_selfprove.config.codecs import annotation_of
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.verifiers import prover_metadata
from hf_selfprove.data.claims import input_rows, parse_input
from hf_selfprove.data.inputs import FileInputs, Inputs
from hf_selfprove.data.splits import OTHER_SPLITS, InputSource, has_same_splits, is_in_split
from hf_selfprove.errors import SelfProveError
from hf_selfprove.evaluation import metrics
from hf_selfprove.evaluation.comparison import differences
from hf_selfprove.evaluation.pass_at import PassAt
from hf_selfprove.evaluation.soundness import require_sound, warn_if_unsound
from hf_selfprove.hub import locate_model
from hf_selfprove.launch import has_peers
from hf_selfprove.proofs.distributions import VARIED
from hf_selfprove.proofs.messages import Message, Reject
from hf_selfprove.proofs.system import ProofSystem, RepeatedSystem, parameters_of
from hf_selfprove.proving.loading import load
from hf_selfprove.proving.verified import Options, Verifying
from hf_selfprove.settings import read_settings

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
    pass_at: int | Iterable[int] | None = None,
    num_generations: int | None = None,
    against: Model | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Measure how often the verifier accepts a model's answers, on held-out inputs.

    Args:
        model: A folder, a Hub id, a built-in model, or what `load` has returned.
        samples: How many inputs to draw: by default 1000, or with `inputs` all of them.
        inputs: Inputs of your own, in place of draws from the system's sampler.
        split: `"validation"`, which is the default for draws, `"test"` or `"train"`. A hash of an input decides its
            split.
        distribution: One of the system's samplers, by default its first, or `"varied"` for smaller and patterned
            inputs. By default a small model is also measured on those, and that result is under `varied`.
        bound: The size of the largest input to draw, by default as the model was trained.
        seed: Seeds the draws, the model's sampling and the verifier's coins.
        pass_at: Each k for which to estimate pass@k, such as `[1, 8]`. The replies for that are sampled apart, at
            `temperature`, or at 1 where that is 0.
        num_generations: How many replies to sample for each input, by default the largest k.
        against: A second model, which gets the same inputs, options and verifier. To compare a served model with a
            local one, give what `load` has returned.
        options: Those of `load`, such as `system`, `temperature`, `attempts` and `base_url`.

    Returns:
        `dict`: What `selfprove eval --json` prints: the rates `verifiability`, `correctness` and `agreement`, their
        95% `intervals`, the `reasons` for rejection, and a `breakdown` by kind of input. Every row is among the
        `samples`, and those under `faults` and `malformed` count against every rate. `held_out` has
        the same rates without the rows of the train split, which `inputs` may hold. A `RewardSystem` adds the mean
        `score`. `pass_at` adds `pass_at` and `sampling`. `against` adds the other model's result as `against`, and
        the paired `difference`, which is positive where `model` is the better.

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
    >>> result = evaluate("builtin:gcd", samples=10, pass_at=[1, 4], against="builtin:gcd")
    >>> result["pass_at"]["4"]["value"] > 0.8, result["difference"]["verifiability"]["p_value"]
    (True, 1.0)
    """
    require_counts(samples=samples, bound=bound, num_generations=num_generations)
    if inputs is not None and (distribution or bound or (samples and not split)):
        raise SelfProveError(
            "`inputs=` gives the inputs, so leave out `distribution=` and `bound=`, and `samples=` unless you name a "
            "`split=`."
        )
    if not isinstance(against, str | os.PathLike | Verifying | None):
        raise SelfProveError("`against=` has to be a model's name or folder, or what `load` has returned.")
    plan, file = PassAt.of(pass_at, num_generations), file_of(inputs)
    evaluator = Evaluator(model, seed, **options)
    system, records = evaluator.system, [evaluator.metadata]
    usable, malformed = ([], []) if inputs is None else read_inputs(system, inputs)
    bound = (bound or evaluator.metadata.bound) if inputs is None else None
    if against is not None:
        options = _same_options(evaluator, against, options)
        records.append(_check_other_model(against, evaluator, options, bound))
    is_split_as_trained = all(has_same_splits(record.split_witnesses, system, usable) for record in records)
    if not is_split_as_trained and (split or inputs is None):
        raise SelfProveError(
            f"{OTHER_SPLITS} Restore `canonical`, or give `inputs=` that you know to be new, with no `split=`."
        )
    if not is_split_as_trained:
        logger.warning("%s No row counts as held out.", OTHER_SPLITS)

    source: Inputs
    if inputs is None:
        source = evaluator.draws(split or "validation", distribution, bound)
        rows, description = source.take(samples or _SAMPLES), source.description()
    elif split:  # a malformed or faulty row has no split, so it counts in whichever is measured
        rows = [x for x in usable if is_in_split(system, x, split, if_faulty=True)]
        source = FileInputs(system, file or "the given inputs", rows, split, seed)
        rows, description = source.take(samples or len(rows)), source.description()
    else:
        rows = usable
        description = {"split": None, "distribution": None, "bound": None} | ({"file": file} if file else {})

    first = evaluator.measure(rows, malformed, plan, is_split_as_trained)
    result: dict[str, Any] = first.result | description
    if inputs is None and not distribution and evaluator.metadata.encoding == "scratch":  # a small model is cheap
        result["varied"] = evaluator.on_varied(len(rows), split or "validation", bound)
    if against is not None:
        del evaluator
        gc.collect()  # frees the first model's weights before the second's are loaded
        with _about_the_other_model():
            other = Evaluator(against, seed, **options).judged_by(system)
            second = other.measure(rows, malformed, plan, is_split_as_trained)
        result |= {"against": second.result, "difference": differences(system, first, second)}
        if result["held_out"]:
            result["held_out"]["difference"] = differences(system, first, second, metrics.held_out_rows(first.outcomes))
        result["unsound"] = result["unsound"] or second.result["unsound"]
    result = json.loads(json.dumps(result, default=str))
    require_sound(result)
    return result


def _same_options(first: "Evaluator", other: Model, given: dict[str, Any]) -> dict[str, Any]:
    """The options with which `other` is asked and judged as the first model is."""
    options = first.retries.model_dump(exclude={"seed", "lossy", "batch_size"})  # none changes what is measured
    if isinstance(first.system, RepeatedSystem):  # or each model would get the repetitions that it was trained with
        options["repetitions"] = first.system.runs
    if isinstance(other, Verifying):
        return options
    where = {name: value for name, value in given.items() if name not in ("revision", "parameters")}
    return where | options | {"system": first.system}


def _check_other_model(other: Model, first: "Evaluator", options: dict[str, Any], bound: int | None) -> Metadata:
    """Refuse what can be refused without weights, before any time goes into the first model. Returns the record."""
    with _about_the_other_model():
        if not isinstance(other, Verifying) and options.get("base_url"):
            other = load(other, **options)
        if isinstance(other, Verifying):
            metadata, system = other.metadata, other.system
        else:
            name = os.fspath(other)
            file = locate_model(name, weights=False) / "tokenizer_config.json"
            metadata, system = prover_metadata(read_settings(file) if file.is_file() else {}, first.system, name)
        ours, theirs = (f"{each.name!r} {parameters_of(each) or ''}".strip() for each in (first.system, system))
        if ours != theirs:
            raise SelfProveError(f"It was loaded for the system {theirs}. Load it for {ours}, as the first model is.")
        first.retries.check(metadata, system)
        if bound:
            annotation_of(metadata, system).check_range(bound)
    return metadata


@contextmanager
def _about_the_other_model() -> Iterator[None]:
    try:
        yield
    except SelfProveError as error:
        raise SelfProveError(
            f"The model of `against=` cannot be compared. {error}",
            f"The model of --against cannot be compared. {error.for_command}",
        ) from None


class Evaluator:
    """`options` are those of `load`."""

    def __init__(self, model: Model, seed: int = 0, **options: Any) -> None:
        self._state, self._seed = None, seed
        if has_peers() and not options.get("base_url"):
            from hf_selfprove.models.hardware import processes

            self._state = processes()
            options |= {} if isinstance(model, Verifying) or "device_map" in options else {"device": self._state.device}
        if not isinstance(model, Verifying):
            model, options = load(model, **options), {}
        elif fixed := options.keys() - Options.model_fields.keys():
            raise SelfProveError(f"A loaded pipeline takes no `{min(fixed)}=`. If it is one of `load`, give it there.")
        self.prover, self.retries = model.prover(**options), model.options(**options)
        self.metadata, self.system = model.metadata, self.prover.system

    def judged_by(self, system: ProofSystem) -> Self:
        """Use this very verifier. A loaded pipeline may hold another of the same name."""
        self.system, self.prover = system, replace(self.prover, system=system)  # type: ignore[type-var]
        return self

    def draws(self, split: str, distribution: str | None, bound: int | None) -> InputSource:
        names = [distribution] if distribution else list(self.system.samplers())[:1]
        bound = bound or self.metadata.bound
        self.prover.annotation.check_range(bound)
        return InputSource(self.system, dict.fromkeys(names, 1.0), bound, split, self._seed)

    def on_draws(
        self, samples: int, split: str = "validation", distribution: str | None = None, bound: int | None = None
    ) -> dict[str, Any]:
        return self.on_source(self.draws(split, distribution, bound), samples)

    def on_varied(self, samples: int, split: str, bound: int | None) -> dict[str, Any] | None:
        """None if no variation of the sampler's inputs falls in the split."""
        source = self.draws(split, VARIED, bound)
        if not (rows := source.take(min(samples, _SAMPLES))):
            return None
        warn_if_unsound(result := self.measure(rows).result)
        return result | source.description()

    def on_source(self, source: Inputs, samples: int) -> dict[str, Any]:
        return self.measure(source.take(samples)).result | source.description()

    def measure(
        self,
        inputs: Sequence[Message],
        malformed: Sequence[str] = (),
        plan: PassAt | None = None,
        has_held_out: bool = True,
    ) -> metrics.Measurement:
        """Without `has_held_out`, no row counts as held out, whatever its split."""
        measured = metrics.measure(self.prover, inputs, self._state, self._seed, True, self.retries, malformed)
        if not has_held_out:
            measured.result["held_out"] = None
        if plan:
            return plan.add_to(measured, self.prover, inputs, self._state, self._seed, self.retries.examples)
        return measured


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
    usable, malformed = [], []
    for row in input_rows(system, inputs):
        try:
            usable.append(parse_input(system, row.data))
        except Reject as rejection:
            malformed.append(row.locate(rejection))
    if not usable:
        cause = f"At {malformed[0]}. Mend the rows." if malformed else "Add some rows."
        raise SelfProveError(f"{file_of(inputs) or '`inputs=`'} holds no usable input. {cause}")
    return usable, malformed
