"""Batched rollouts, retries and the pipeline."""
