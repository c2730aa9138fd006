"""Two methods for reasoning that no exact verifier checks. Their models prove nothing."""
