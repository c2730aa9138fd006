"""The prompts that the saved models are given. Their replies hardly depend on them, so only this shows a change.

Run in a release's folder, this writes its prompts.jsonl. That of 0.1.0 was written by release 0.2.0.
"""

import json
from pathlib import Path
from unittest.mock import patch

import hf_selfprove
from hf_selfprove.proving import torch_backend

# Two tokens are too few for any answer, so each input is asked again, with its first attempt and the critique.
RETRY = {"attempts": 2, "retry": "context", "max_tokens": 2, "seed": 0}
MODELS = {"model": RETRY, "adapter": RETRY, "base": {"system": "gcd", "constrain": False, "max_tokens": 2}}
INPUTS = [{"a": 4, "b": 6}, {"a": 9, "b": 3}]


def prompts_of(name):
    """The text and the token ids of each context that the model in this folder has to continue."""
    prover = hf_selfprove.load(f"./{name}", **MODELS[name])
    with patch.object(torch_backend, "decode", wraps=torch_backend.decode) as decode:
        prover(INPUTS[:1] if name == "base" else INPUTS)  # the instructions are long
    contexts = [row.context for call in decode.call_args_list for row in call.args[1]]
    return [{"model": name, "text": prover.tokenizer.decode(ids), "ids": ids} for ids in contexts]


if __name__ == "__main__":
    lines = [json.dumps(prompt, separators=(",", ":")) + "\n" for name in MODELS for prompt in prompts_of(name)]
    with Path("prompts.jsonl").open("x") as file:
        file.writelines(lines)
