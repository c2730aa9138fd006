"""Train on the verifier's reward with a stock TRL trainer: python examples/own_grpo.py MODEL OUTPUT STEPS"""

import sys

import torch
from trl import GRPOConfig, GRPOTrainer

import hf_selfprove

model, output, steps = sys.argv[1:]
prover = hf_selfprove.load(model)
trainer = GRPOTrainer(
    prover.model,
    processing_class=prover.tokenizer,
    train_dataset=hf_selfprove.make_dataset("gcd", kind="prompts", tokenizer=prover.tokenizer, samples=1000),
    reward_funcs=hf_selfprove.verifier_reward("gcd", tokenizer=prover.tokenizer),
    args=GRPOConfig(
        output,
        max_steps=int(steps),
        learning_rate=1e-4,
        num_generations=4,
        max_completion_length=768,
        use_cpu=not torch.cuda.is_available(),
        bf16=False,
        activation_checkpointing=False,
        logging_steps=1,
        report_to=[],
    ),
)
trainer.train()
trainer.save_model()
trainer.save_state()
