"""To be deleted once its two importers name `values`."""

from hf_selfprove.proofs.values import MAX_DIGITS, parse_integer

__all__ = ["MAX_DIGITS", "parse_integer"]
