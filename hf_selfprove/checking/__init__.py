"""Testing a verifier before anyone trains on it. Nothing here needs a model."""
