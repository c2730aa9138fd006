"""What a launcher or a signal tells a process, which can be read without importing torch."""

import os
import threading

stopping = threading.Event()
"""Set at a first Ctrl-C. Models then return at once: finished replies are kept, and the others become faults."""


def speaks() -> bool:
    """One process speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def has_peers() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1"


def is_sharded() -> bool:
    """Whether the launcher has asked for FSDP or DeepSpeed."""
    return any(os.environ.get(f"ACCELERATE_USE_{name}", "").lower() == "true" for name in ("FSDP", "DEEPSPEED"))
