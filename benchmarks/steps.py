"""Greedy tokens a CPU second of `builtin:gcd` at 1, 32 and 1,000 rows: the decoder against stock `generate`.

    OMP_NUM_THREADS=1 python benchmarks/steps.py

Building the ONNX graph, which the decoder does once for each call on a torch model, is timed apart.
"""

import time

import torch

import hf_selfprove
from hf_selfprove.proving.decoding import Continuation, decode
from hf_selfprove.proving.onnx_step import OnnxModel

TOKENS, UNKNOWN = 128, 2  # the model never writes <unk>, so no row ends early


def main() -> None:
    model = hf_selfprove.load("builtin:gcd", device="cpu").model
    for _ in range(2):  # the first imports the runtime
        start, small = time.process_time(), OnnxModel.of(model)
        assert small and small.session
    print(f"Building the graph: {time.process_time() - start:.3f} s")
    for count in 1, 32, 1000:
        rows = [Continuation([5 + index % 200]) for index in range(count)]
        prompts = torch.tensor([row.context for row in rows])
        start = time.process_time()
        decode(small, rows, ends=[UNKNOWN], max_tokens=TOKENS, temperature=0)
        middle = time.process_time()
        stock = model.generate(prompts, max_new_tokens=TOKENS, eos_token_id=UNKNOWN)
        ours, theirs = (count * TOKENS / seconds for seconds in (middle - start, time.process_time() - middle))
        if stock[:, 1:].tolist() != [row.written for row in rows]:
            raise SystemExit("The tokens differ, so the times cannot be compared.")
        print(f"{count} rows: {ours:,.0f} tokens a second, {ours / theirs:.1f} times the {theirs:,.0f} of generate")


if __name__ == "__main__":
    main()
