"""A scratchpad from a solver in plain Python. docs/tracing.md describes it."""
