"""A web page on which to ask a prover, and to try changed claims on its verifier.

Text from a user, a model or a system goes only into text boxes, or through `escape`. The private fields of an
input stay in this process. Nobody can type them, so a system that has any is shown on its examples alone.
"""
