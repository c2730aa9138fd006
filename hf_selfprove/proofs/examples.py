from hf_selfprove.proofs.provers import examples_of  # noqa: F401
