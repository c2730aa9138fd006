"""An untuned chat model under the generic prompt: how often it is readable and right, and how fast against `generate`.

    python benchmarks/llm.py SYSTEM [--samples 64] [--max-tokens 128] [--speed]

A random well-formed reply is the system's `guess`, or else the honest claim for another input.
"""

import argparse
import time
from collections import Counter
from random import Random

import hf_selfprove
from hf_selfprove.data.splits import InputSource
from hf_selfprove.proofs.messages import ABSTAINED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--speed", action="store_true", help="Also time batched `generate` on the same prompts.")
    args = parser.parse_args()
    prover = hf_selfprove.load(args.model, system=args.system, max_tokens=args.max_tokens)
    system, rng = prover.system, Random(0)
    inputs = InputSource(system, {next(iter(system.samplers())): 1}, system.bounds[1], "validation").take(args.samples)

    start = time.process_time()
    records = prover(inputs)
    ours = time.process_time() - start
    parsed = sum(record["claimed"] is not None or record["reason"] == ABSTAINED for record in records)
    print(f"Of {len(inputs)} replies, {parsed} parse and {sum(record['verified'] for record in records)} are verified.")
    print(dict(Counter(record["reason"] for record in records)))

    chance = []
    for x in inputs * 50:
        other = rng.choice([each for each in inputs if each is not x])
        claim = system.guess(x, rng) if system.defines("guess") else next(system.prove(other))
        chance.append(hf_selfprove.verify(system, {"input": x, **claim.model_dump()})["verified"])
    print(f"A random well-formed reply is verified on {sum(chance) / len(chance):.1%}.")

    if args.speed:
        prompts = {"input_ids": [prover.codec.prompt(x) for x in inputs]}
        batch = prover.tokenizer.pad(prompts, padding_side="left", return_tensors="pt")
        start = time.process_time()
        output = prover.model.generate(**batch, max_new_tokens=args.max_tokens, do_sample=False)
        stock = time.process_time() - start
        written = (output[:, batch["input_ids"].shape[1] :] != prover.tokenizer.pad_token_id).sum().item()
        print(f"hf_selfprove: {ours:.0f} s of CPU for {sum(record['tokens_written'] for record in records)} tokens")
        print(f"generate: {stock:.0f} s for {written} tokens, {stock / ours:.2f} times as long")


if __name__ == "__main__":
    main()
