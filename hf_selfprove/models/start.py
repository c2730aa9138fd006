"""What training starts from: found first without any weights, and then loaded."""

import copy
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoConfig, BitsAndBytesConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_selfprove.config.codecs import attach, new_tokenizer
from hf_selfprove.config.formats import choose_format
from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.recipe import DataSection, FormatSection, ModelSection
from hf_selfprove.config.saved import TrainingFile
from hf_selfprove.data.user_datasets import dataset_record, typical_inputs
from hf_selfprove.encoding.chat import with_template_options
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import is_hub_id, locate_model
from hf_selfprove.models.build import SMALL, build_model
from hf_selfprove.models.hardware import has_fast_bf16, warn_of_slow_weights, weight_dtype
from hf_selfprove.models.loading import (
    base_of,
    commit_of,
    has_weights_of,
    is_adapter,
    load_config,
    load_model,
    load_tokenizer,
    tokenizer_for,
)
from hf_selfprove.proofs.annotation import Annotation
from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import Source


class Shape(NamedTuple):
    hidden_size: int
    positions: int
    adapter_base: str | None
    """The model under the adapter, if one is trained."""


class Start(NamedTuple):
    metadata: Metadata
    tokenizer: PreTrainedTokenizerBase
    shape: Shape
    system: ProofSystem


@dataclass(frozen=True)
class StartModel:
    """The caller's own object, or the model that `section` names, or else a new one. It may get an adapter."""

    section: ModelSection
    peft_config: Any = None
    given: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    """For `from_pretrained`."""
    template_options: dict[str, Any] | None = None

    @property
    def is_new(self) -> bool:
        return self.given is None and not self.section.name_or_path

    @cached_property
    def is_4bit(self) -> bool:
        """Unless it is set, as in the adapter's training so far: an adapter makes up for its base's rounding."""
        if getattr(self.given, "is_loaded_in_4bit", False) or self.section.load_in_4bit is not None:
            return self.section.load_in_4bit is not False
        name, record = self.section.name_or_path, None
        with suppress(SelfProveError):  # an earlier stage may have yet to train it
            if name and is_adapter(folder := locate_model(name, self.section.revision, weights=False)):
                record = TrainingFile.read(folder)
        settings = [stage.recipe.get("model", {}).get("load_in_4bit") for stage in record.stages] if record else []
        return bool(next((each for each in reversed(settings) if each is not None), False))

    def resolve(
        self,
        system: Source | None,
        wanted: FormatSection,
        data: DataSection,
        tokenizer: PreTrainedTokenizerBase | None = None,
        previous: Start | None = None,
        rows: Any = None,
        **kind: bool,
    ) -> Start:
        """`previous` stands in for the output of an earlier stage that has not run yet. `rows` are the caller's."""
        record, shape = dataset_record(data), self.shape(previous and previous.shape)
        tokenizer = previous.tokenizer if previous else tokenizer_for(self.given, tokenizer)
        tokenizer = self.tokenizer() if tokenizer is None else tokenizer
        start = previous.metadata if previous else None if tokenizer is None else Metadata.read(tokenizer.init_kwargs)
        kind, inputs = kind | {"is_pretrained": tokenizer is not None}, partial(typical_inputs, data, rows)
        metadata, chosen = choose_format(
            system, wanted, data, start, record.format if record else None, inputs=inputs, **kind
        )
        if tokenizer is None:
            return Start(metadata, new_tokenizer(metadata, chosen), shape, chosen)
        tokenizer = with_template_options(tokenizer, self.template_options)  # the caller's own stays as it is
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "left"
        attach(metadata, tokenizer)
        return Start(metadata, tokenizer, shape, chosen)

    def tokenizer(self) -> PreTrainedTokenizerBase | None:
        if self.is_new:
            return None
        weights = () if self.given is None else self.given.named_parameters()
        if any("lora_B" in name and weight.any() for name, weight in weights):
            raise SelfProveError("A trained adapter does not name its tokenizer. Give that as `processing_class=`.")
        if not (name := self.section.name_or_path or self.given.name_or_path):
            raise SelfProveError(
                "The model was not loaded from anywhere, so give its tokenizer as `processing_class=`."
            )
        return load_tokenizer(locate_model(name, self.section.revision, weights=False))

    def shape(self, previous: Shape | None = None) -> Shape:
        name, base = self.section.name_or_path, None
        if previous:
            width, positions, base = previous
        elif self.is_new:
            sizes, stock = SMALL | self.section.config, AutoConfig.for_model(self.section.architecture)
            width = sizes["hidden_size"]
            positions = sizes.get("n_positions", sizes.get("max_position_embeddings", stock.max_position_embeddings))
            for size in width, positions:
                if not isinstance(size, int):
                    raise SelfProveError(
                        f"`model_config=` does not describe a model: a size is {size!r}. Give an integer."
                    )
        else:
            if name:
                folder = locate_model(name, self.section.revision, weights=False)
                config, base = load_config(folder), base_of(folder)[0] if is_adapter(folder) else None
            else:
                config, name = self.given.config, self.given.name_or_path
                base = name if hasattr(self.given, "peft_config") else None
            config = config.get_text_config()
            width, positions = config.hidden_size, getattr(config, "max_position_embeddings", 10**9)
        if self.peft_config is not None:
            if base:
                raise SelfProveError(
                    "The start model is an adapter, whose training goes on as it is. Leave out `peft_config=`."
                )
            if not (base := name):
                raise SelfProveError(
                    "LoRA adapts a trained model that can be loaded again. Name a saved one with `model=`."
                )
        if self.section.load_in_4bit and not base:
            raise SelfProveError("Weights in 4 bits cannot be trained themselves. Add `peft_config=`.")
        return Shape(width, positions, base)

    def check(self, device: torch.device, use_cpu: bool | None = None, use_vllm: bool = False) -> None:
        """Refuse what this machine cannot run, or could not load again, before anything is downloaded."""
        if use_cpu is False and device.type == "cpu":  # first, since `is_4bit` may ask the Hub
            raise SelfProveError("This training needs a GPU (`use_cpu=` is false), and none was found.")
        inherited = "" if self.section.load_in_4bit else ", which is true for a QLoRA adapter unless you set it"
        needs = {
            "`use_vllm=`": (use_vllm, "vllm"),
            "`load_in_4bit=`" + inherited: (self.is_4bit and self.given is None, "bitsandbytes"),
        }
        for setting, (wanted, package) in needs.items():
            if wanted and device.type == "cpu":
                raise SelfProveError(f"This training needs a GPU ({setting}), and none was found.")
            if wanted and not find_spec(package):
                raise SelfProveError(f"{setting} needs the package {package}. Install it with `pip install {package}`.")
        if adapter := self.peft_config or getattr(self.given, "active_peft_config", None):
            if adapter.peft_type != "LORA":
                raise SelfProveError("Only a LoRA adapter can be loaded as a prover. Give `peft_config=` a LoraConfig.")
            if "niter" in str(adapter.init_lora_weights):
                raise SelfProveError(
                    "Fast PiSSA cuts a random part out of the base, so the adapter would load onto another model. "
                    "Set init_lora_weights to pissa."
                )

    def load(
        self,
        device: torch.device,
        tokenizer: PreTrainedTokenizerBase,
        annotation: Annotation | None = None,
        shards: bool = False,
    ) -> PreTrainedModel:
        if self.is_new:
            return build_model(self.section, tokenizer, annotation)
        if (model := self.given) is not None:
            warn_of_slow_weights(model)
            if self.peft_config is None and not any(weight.requires_grad for weight in model.parameters()):
                raise SelfProveError("No weight of the model is trainable. Load an adapter with is_trainable=True.")
            name, revision = model.name_or_path, None
            if adapter := getattr(model, "active_peft_config", None):
                adapter.revision = self._base_commit(model.get_base_model(), adapter.revision)
            elif self.peft_config is not None:
                revision = self._base_commit(model)
        else:
            name = str(self.section.name_or_path)
            folder = locate_model(name, self.section.revision)
            is_frozen = self.peft_config is not None or is_adapter(folder)
            options = {"dtype": weight_dtype(device) if is_frozen else torch.float32, **self._quantized(device)}
            model = load_model(folder, trainable=True, shards=shards, **options | self.options)
            revision = commit_of(name, folder)
            name = name if revision else str(folder)
        return model if self.peft_config is None else self._with_adapter(model, name, revision)

    def _base_commit(self, base: PreTrainedModel, revision: str | None = None) -> str | None:
        """An adapter names its base, so what is saved under that name has to be the caller's object."""
        name = base.name_or_path
        if not (name and has_weights_of(base, folder := locate_model(name, revision or self.section.revision))):
            raise SelfProveError(
                f"The model's weights are not those saved as {name!r}, so its adapter would load onto another model. "
                "Save it and give that folder as `model=`, or name the revision that you loaded with `model_revision=`."
            )
        return commit_of(name, folder)

    def _quantized(self, device: torch.device) -> dict[str, Any]:
        if not self.is_4bit:
            return {}
        compute = torch.bfloat16 if has_fast_bf16(device) else torch.float16
        quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=compute)
        return {"quantization_config": quantization, "device_map": {"": device}}

    def _with_adapter(self, model: PreTrainedModel, name: str, revision: str | None) -> PreTrainedModel:
        from peft import get_peft_model

        # PEFT records this as the adapter's base, which stock loaders must find from any directory.
        model.name_or_path = model.config.name_or_path = (
            name if is_hub_id(name) else str(Path(os.path.expanduser(name)).resolve())
        )
        config = copy.deepcopy(self.peft_config)
        config.task_type = config.task_type or "CAUSAL_LM"
        try:
            return get_peft_model(model, config, revision=revision)
        except (ValueError, TypeError) as error:
            raise SelfProveError(f"`peft_config=` does not fit this model: {error}") from None
