"""The recipe schema, and the metadata saved with a model."""
