"""What a launcher tells a process, which can be read without importing torch."""

import os


def speaks() -> bool:
    """One process speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def has_peers() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1"
