"""Training methods, each a thin layer on a TRL trainer."""
