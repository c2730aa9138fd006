"""The interfaces of proof systems, provers and annotations, and the driver that runs a prover against a verifier."""
