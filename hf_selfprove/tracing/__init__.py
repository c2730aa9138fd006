"""Makes a scratchpad from a solver that is written in plain Python. docs/tracing.md describes it for users.

`source` checks that the solver is in the supported subset. `interpreter` runs it on `machine`, which records an event
for each value that is computed. `digits` spells events as tokens, `layout` fits the vocabulary to sample runs, and
`annotation` puts these together.
"""
