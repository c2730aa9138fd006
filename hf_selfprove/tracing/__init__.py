"""Makes a scratchpad from a solver that is written in plain Python. docs/guides/tracing.md describes it for users.

1. `subset` reads the solver's `source`, finds its `guards`, and refuses all that cannot be traced.
2. `interpreter` runs it. Its `operators` and `calls` come down to the primitives of `machine`, each of which records an
   event for a value. Python's own functions are in `library`, or in `natives` if they need a primitive.
3. `runs` compares each traced run with the plain function's, and fits a `layout` to them, which `digits` spells.
4. `annotation` writes transcripts in that layout, and `reading` gets a message back from a model's tokens.

`readable` is the scratchpad for chat models. It watches the real function, and shares none of this.
"""
