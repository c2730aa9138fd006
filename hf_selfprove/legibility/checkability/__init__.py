"""Prover-verifier games (Kirchner et al., arXiv 2407.13692)."""
