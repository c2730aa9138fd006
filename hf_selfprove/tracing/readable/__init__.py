"""The annotation `readable-trace`: a run of the real `prove`, in lines that a person or an LLM can follow.

`recorder` follows the run with `sys.settrace`, and `statements` tells it which statement an instruction belongs to.
`values` writes values and their changes, except those that `state` finds outside the run. `annotation` adds the claim.
"""
