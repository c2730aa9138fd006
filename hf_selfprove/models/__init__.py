"""Building, finding and loading a prover model."""
