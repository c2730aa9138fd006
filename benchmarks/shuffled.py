"""A control: with the entries of each weight shuffled, a model should prove nothing. So no code solves for it.

python benchmarks/shuffled.py MODEL SYSTEM
"""

import sys
import tempfile

import torch

import hf_selfprove

if __name__ == "__main__":
    model, system = sys.argv[1:]
    prover, generator = hf_selfprove.load(model, system=system), torch.Generator().manual_seed(0)
    for weight in prover.model.parameters():
        weight.data = weight.flatten()[torch.randperm(weight.numel(), generator=generator)].view_as(weight)
    with tempfile.TemporaryDirectory() as folder:
        prover.save_pretrained(folder)
        result = hf_selfprove.evaluate(folder, system=system, samples=50)
    print(f"{result['verifiability']:.1%} of {result['samples']} validation draws are verified.")
