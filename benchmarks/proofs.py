"""Proofs a CPU second against batched `model.generate`, on the same 1,000 pairs and with the same tokens.

    OMP_NUM_THREADS=1 python benchmarks/proofs.py [MODEL]

The pairs are log-uniform. `generate` is timed at several batch sizes, with
fused and with plain attention, and gets its best.
Our time includes parsing and verifying; that of `generate` has neither.
"""

import sys
import time
from itertools import product

import hf_selfprove
from hf_selfprove.data.splits import InputSource

BATCH_SIZES = (250, 1000)


def generate(prover: hf_selfprove.SelfProvingPipeline, prompts: list[list[int]], size: int) -> list[str]:
    texts = []
    for start in range(0, len(prompts), size):
        batch = prover.tokenizer.pad({"input_ids": prompts[start : start + size]}, return_tensors="pt")
        batch = batch.to(prover.model.device)
        output = prover.model.generate(**batch, max_new_tokens=prover.codec.max_tokens, do_sample=False)
        texts += prover.tokenizer.batch_decode(output[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
    return texts


def main(model: str = "builtin:gcd") -> None:
    prover = hf_selfprove.load(model, attempts=1)
    pairs = InputSource(prover.system, {"log-uniform": 1}, prover.metadata.bound, "validation").take(1000)
    ours = [record["dialogue"][0]["text"] for record in prover(pairs, show=True, lossy=False)]
    fast = {}
    for name, lossy in {"exact": False, "by default": None}.items():
        start = time.process_time()
        verified = sum(record["verified"] for record in prover(pairs, lossy=lossy))
        fast[name] = len(pairs) / (time.process_time() - start), verified
    slow = {}
    for attention, size in product(("sdpa", "eager"), BATCH_SIZES):
        prover.model.set_attn_implementation(attention)
        generate(prover, [prover.codec.prompt(pairs[0])], 1)  # a warm-up, as we had
        start = time.process_time()
        theirs = generate(prover, [prover.codec.prompt(x) for x in pairs], size)
        slow[attention, size] = len(pairs) / (time.process_time() - start)
        if differing := sum(one != other for one, other in zip(ours, theirs, strict=True)):
            raise SystemExit(f"The tokens differ on {differing} pairs, so the times cannot be compared.")
        print(f"generate, {attention}, {size} rows a batch: {slow[attention, size]:.1f} proofs a second")
    for name, (speed, verified) in fast.items():
        print(f"Ours, {name}: {speed:.1f}, {speed / max(slow.values()):.2f} times the best; {verified} verified")


if __name__ == "__main__":
    main(*sys.argv[1:])
