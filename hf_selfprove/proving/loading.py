"""`load`, which imports torch only for a model that runs here."""

import os
from typing import TYPE_CHECKING, Any

from hf_selfprove.proving.verified import Verifying
from hf_selfprove.systems import Source, register

if TYPE_CHECKING:
    import torch


def load(
    model: str | os.PathLike[str] = "builtin:gcd",
    *,
    revision: str | None = None,
    system: Source | None = None,
    device: "str | torch.device | None" = None,
    base_url: str | None = None,
    **options: Any,
) -> Verifying:
    """The pipeline for a folder, a Hub id or a built-in model; or with `base_url`, for a model behind a server.

    `system` is what a prover must prove, or what any other chat model is asked to.

    >>> load("builtin:gcd")({"a": 212, "b": 159})["answer"]
    53
    """
    if system is not None:
        register(system)  # a faulty file is reported before the slow imports
    if base_url:
        from hf_selfprove.proving.served import ServedPipeline

        return ServedPipeline(os.fspath(model), base_url, system, revision, **options)
    from hf_selfprove.proving.pipeline import load_local

    return load_local(os.fspath(model), revision, system, device, **options)
