"""How often a prover is verified, correct, and in agreement with the honest prover."""
