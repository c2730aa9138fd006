"""`load`, which imports torch only for a named model that runs here."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hf_selfprove.errors import SelfProveError
from hf_selfprove.proving.verified import Verifying
from hf_selfprove.systems import Source, recordable_class

if TYPE_CHECKING:
    import torch


def load(
    model: str | os.PathLike[str] | None = None,
    *,
    revision: str | None = None,
    system: Source | None = None,
    parameters: Mapping[str, Any] | None = None,
    device: "str | torch.device | None" = None,
    dtype: "str | torch.dtype | None" = None,
    device_map: str | Mapping[str, Any] | None = None,
    load_in_4bit: bool | None = None,
    base_url: str | None = None,
    **options: Any,
) -> Verifying:
    """Load a model as a pipeline whose answers are verified.

    Args:
        model: A folder, a Hub id, a built-in model, or with `base_url` the name by which a server knows it. Without
            one, each input goes to the smallest built-in model for its size.
        revision: A branch, tag or commit on the Hub.
        system: What a prover must prove, or any other chat model is asked to: a name, a file, a class or an object.
        parameters: Of that system, where they are not its defaults. A model that was made for others is refused.
        device: By default the accelerator, or else the CPU. With no model named it is the CPU, and torch is not needed.
        dtype: Of the weights. By default as saved, but fp32 on a CPU and fp16 on a GPU that has no fast bf16.
        device_map: As in transformers, in place of `device`: `auto` spreads a model over the GPUs and the CPU.
        load_in_4bit: Quantises the weights with bitsandbytes. By default as an adapter's base was in its training.
        base_url: An OpenAI-compatible server, which adds the options `concurrency`, `timeout` and `api_key_env`.
        options: Such as `attempts`, `temperature`, `max_tokens` and `constrain`. A call takes them too. `attempts` is
            by default 4 for a small model trained from scratch whose verifier has no soundness error, and otherwise 1.

    Returns:
        A callable from inputs to records. A record's `answer` is None unless it is `verified`.

    >>> load("builtin:gcd")({"a": 212, "b": 159})["answer"]
    53
    """
    if system is not None:
        recordable_class(system)  # a faulty file is reported before the slow imports
    options["parameters"] = parameters
    weights = {"dtype": dtype, "device_map": device_map, "load_in_4bit": load_in_4bit}
    weights = {name: value for name, value in weights.items() if value is not None}
    if weights and (model is None or base_url):
        raise SelfProveError(f"`{min(weights)}=` is for a model that is named with `model=`, and runs here.")
    if model is None:
        if base_url or revision:
            raise SelfProveError(f"`{'base_url' if base_url else 'revision'}=` needs a model. Name it with `model=`.")
        from hf_selfprove.proving.builtin import BuiltinModels

        return BuiltinModels(system or "gcd", device, **options)
    if base_url:
        from hf_selfprove.proving.served import ServedPipeline

        return ServedPipeline(os.fspath(model), base_url, system, revision, **options)
    from hf_selfprove.proving.pipeline import load_local

    return load_local(os.fspath(model), revision, system, device, weights, **options)
