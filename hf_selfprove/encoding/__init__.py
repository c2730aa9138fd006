"""Turning a proof system's messages into a model's tokens, and the model's replies back into messages."""
