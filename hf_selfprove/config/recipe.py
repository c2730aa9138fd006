"""The recipe schema. docs/recipes.md describes each key."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from hf_selfprove.config.metadata import Bound, EncodingName, Metadata, build_annotation
from hf_selfprove.config.verifier_provenance import Origin
from hf_selfprove.errors import SelfProveError, unknown
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.settings import validated
from hf_selfprove.systems import Source, get_system, register

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Distribution = Annotated[
    dict[str, PositiveFloat],
    Field(min_length=1),
    BeforeValidator(lambda value: {value: 1.0} if isinstance(value, str) else value),
]
MethodName = Literal["sft", "rlvf", "grpo", "ppo", "expert-iteration"]
_GENERIC = {"scratch": "fields", "chat": "json"}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SystemSection(Section):
    name: str | None = None
    parameters: dict[str, Any] = {}


class FormatSection(Section):
    annotation: str | None = None
    options: dict[str, Any] = {}
    encoding: EncodingName | None = None


class DataSection(Section):
    name_or_path: str | None = None
    revision: str | None = None
    inputs: str | None = None
    bound: Bound | None = None
    distribution: Distribution | None = None
    samples: PositiveInt | None = None
    crop: Annotated[int, Field(ge=2)] | None = None
    mistakes: float = Field(default=0.0, ge=0, le=1)
    validation_samples: PositiveInt = 200


class ModelSection(Section):
    name_or_path: str | None = None
    revision: str | None = None
    load_in_4bit: bool = False
    architecture: Literal["qwen3", "llama", "gpt2", "gpt_neox"] = "qwen3"
    config: dict[str, Any] = {}
    embedding_std: PositiveFloat | None = None
    attention_gain: PositiveFloat | None = None


class Curriculum(Section):
    """Raises `data.bound` after each round whose first attempts are accepted at the rate `threshold`."""

    bound: Bound
    factor: PositiveInt = 1
    step: PositiveInt = 1
    threshold: float = Field(0.5, ge=0, le=1)

    def after(self, bound: int) -> int:
        return min(self.bound, bound * self.factor + self.step)


class MethodSection(Section):
    name: MethodName = "sft"
    global_batch_size: PositiveInt | None = None
    muon_learning_rate: PositiveFloat | None = None
    stop_at: float | None = Field(default=None, gt=0, le=1)
    rounds: PositiveInt = 4
    attempts: PositiveInt = 4
    temperature: PositiveFloat = 1.0
    curriculum: Curriculum | None = None

    @model_validator(mode="after")
    def _keys_have_an_effect(self) -> Self:
        for key in ("rounds", "attempts", "temperature", "curriculum") if self.name != "expert-iteration" else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} is a key of expert-iteration, and not of {self.name}")
        if self.stop_at and self.name == "expert-iteration":
            raise ValueError("stop_at is no key of expert-iteration, which runs all its rounds")
        return self


class HubSection(Section):
    """Where to publish. `selfprove push` takes the same as options."""

    repo_id: str
    private: bool = False
    revision: str | None = None
    merge: bool = False
    license: str | None = None
    related: list[str] = []


class Recipe(Section):
    system: SystemSection = SystemSection()
    format: FormatSection = FormatSection()
    data: DataSection = DataSection()
    model: ModelSection = ModelSection()
    lora: dict[str, Any] | None = None
    method: MethodSection = MethodSection()
    trainer: dict[str, Any] = {}
    hub: HubSection | None = None

    @model_validator(mode="after")
    def _mistakes_can_be_shown(self) -> Self:
        if self.data.mistakes and self.method.name != "sft":
            raise ValueError(f"data.mistakes is a key of sft, and not of {self.method.name}")
        if self.data.mistakes and self.data.crop:
            raise ValueError("data.mistakes needs whole transcripts. Set data.crop to null")
        return self

    def idle_keys(self) -> list[str]:
        """They are no error, since a recipe may be given another start or method with --set."""
        new = self.model.model_dump(exclude_defaults=True, exclude={"name_or_path", "revision", "load_in_4bit"})
        idle = [f"model.{key}, which is for a new model" for key in new if self.model.name_or_path]
        is_rl = self.method.name in ("rlvf", "grpo", "ppo")
        return idle + ["data.crop, which is for transcripts"] * bool(self.data.crop and is_rl)

    def metadata(self, start: Metadata | None = None, dataset: Metadata | None = None) -> Metadata:
        """What this recipe trains a model to do. The start model, the dataset or the system fills in the rest."""
        encoding = self.format.encoding or ("chat" if self.model.name_or_path else "scratch")
        name = self.system.name and register(self.system.name)
        if self.data.mistakes and not start:
            raise SelfProveError(
                "data.mistakes are those of the start model, which has to be a prover. Train one without the key, and "
                "name it with model.name_or_path or make it an earlier stage."
            )
        if start:
            self._check_against(start, name, "start model")
        if dataset:
            # A dataset's text is tokenized afresh, so it has no say in the encoding.
            dataset = dataset.model_copy(update={"encoding": start.encoding if start else encoding})
            self._check_against(dataset, name, "dataset")
        lenders = [lender for lender in (start, dataset) if lender]
        if lenders:
            lenders[0].build_system()  # says what to install, if it is missing
            inherited = _agreed(lenders[0], lenders[-1])
            inherited["parameters"] = lenders[0].parameters | self.system.parameters
        else:
            inherited = {
                "system": name,
                "parameters": self.system.parameters,
                "annotation": self.format.annotation,
                "options": self.format.options,
                "encoding": encoding,
                "bound": None,
                "distribution": None,
            }
        if not inherited["system"]:
            raise SelfProveError("The recipe names no system. Add one, such as `system: gcd`, or start from a prover.")
        system = get_system(inherited["system"], inherited["parameters"])
        bound, samplers = self.data.bound or inherited["bound"] or system.bounds[1], system.samplers()
        system.check_bound(bound)
        annotation = inherited["annotation"] or next(iter(system.annotations()), _GENERIC[inherited["encoding"]])
        distribution = self.data.distribution or inherited["distribution"] or dict.fromkeys([*samplers][:1], 1.0)
        for sampler in distribution.keys() - samplers.keys():
            raise unknown("distribution", sampler, samplers)
        return Metadata(
            system=system.name,
            parameters=system.model_dump(mode="json"),
            annotation=annotation,
            options=build_annotation(system, annotation, inherited["options"], bound).model_dump(),
            encoding=inherited["encoding"],
            bound=bound,
            distribution={} if self.data.inputs else distribution,
            verifier=Origin.of(system),
        ).with_system(system)

    def _check_against(self, start: Metadata, system: str | None, source: str) -> None:
        pairs = [
            ("system", system, start.system),
            ("format.annotation", self.format.annotation, start.annotation),
            ("format.encoding", self.format.encoding, start.encoding),
            *((f"system.parameters.{k}", v, start.parameters.get(k)) for k, v in _learned(self.system).items()),
            *((f"format.options.{k}", v, start.options.get(k)) for k, v in self.format.options.items()),
        ]
        if self.data.bound and self.data.bound < start.bound:
            pairs.append(("data.bound", self.data.bound, start.bound))
        for key, wanted, actual in pairs:
            if wanted not in (None, actual):
                raise SelfProveError(
                    f"The recipe sets {key} to {wanted!r}, but the {source} has {actual!r}. "
                    f"Leave the key out to inherit it, or use another {source}."
                )


def _learned(source: Metadata | SystemSection) -> dict[str, Any]:
    """The parameters that a model depends on. It sees one repetition at a time."""
    return {key: value for key, value in source.parameters.items() if key != "repetitions"}


def _agreed(start: Metadata, dataset: Metadata) -> dict[str, Any]:
    ours, theirs = (each.model_dump() | {"parameters": _learned(each)} for each in (start, dataset))
    for key in "system", "parameters", "annotation", "options":
        if ours[key] != theirs[key]:
            raise SelfProveError(
                f"The start model has the {key} {ours[key]!r}, and the dataset {theirs[key]!r}. "
                "Make a dataset in the model's format: `selfprove data` takes --set model.name_or_path=M."
            )
    return dataset.model_dump() | {"bound": max(start.bound, dataset.bound)}


class Chain(Section):
    """Recipes that run in turn, each from the model of the one before."""

    stages: list[Recipe] = Field(min_length=1)


def metadata_for(system: Source, tokenizer: "PreTrainedTokenizerBase | None", **data: Any) -> Metadata:
    """For users' own scripts: the format of a prover's tokenizer, or without one the system's default."""
    parameters = {}
    if isinstance(system, ProofSystem):  # an instance pins them all, but may leave the repetitions to the model
        parameters = system.model_dump(mode="json", exclude={"repetitions"} - system.model_fields_set)
    recipe = validated(Recipe, {"system": {"name": register(system), "parameters": parameters}, "data": data})
    return recipe.metadata(None if tokenizer is None else Metadata.of(tokenizer))
