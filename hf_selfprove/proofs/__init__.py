"""What a proof system, a prover and an annotation are, and the driver that runs them."""
