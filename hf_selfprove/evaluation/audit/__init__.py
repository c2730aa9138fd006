"""Looking for the inputs on which a prover fails, and saying what a test set would have seen of them."""
