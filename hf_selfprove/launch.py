"""What a launcher or a signal tells a process, which can be read without importing torch."""

import os
import threading
from collections.abc import Mapping
from typing import Any

stopping = threading.Event()
"""Set at a first Ctrl-C. Models then return at once: finished replies are kept, and the others become faults."""


def speaks() -> bool:
    """One process speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def has_peers() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1"


def uses(plugin: str, settings: Mapping[str, Any]) -> bool:
    """Whether the launcher or the trainer's settings ask for `fsdp`, or for `deepspeed`."""
    return bool(settings.get(plugin)) or os.environ.get(f"ACCELERATE_USE_{plugin.upper()}", "").lower() == "true"


def is_sharded(settings: Mapping[str, Any]) -> bool:
    return uses("fsdp", settings) or uses("deepspeed", settings)
