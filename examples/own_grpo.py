"""The verifier as the reward of a stock TRL trainer: python examples/own_grpo.py [MODEL] [STEPS]"""

import json
import sys

from peft import LoraConfig
from roster import Roster
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from hf_selfprove import make_dataset, verifier_reward

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 30
system, tokenizer = Roster(), AutoTokenizer.from_pretrained(model)
(example,) = system.examples


def prompts(split, samples):
    """In place of the generic prompt, one solved example: a model this small follows that better than a schema."""
    shown = [("system", system.statement), ("user", example["input"]), ("assistant", {"answer": example["answer"]})]

    def asked(row):
        turns = [*shown, ("user", row["input"])]
        return {"prompt": [{"role": r, "content": c if r == "system" else json.dumps(c)} for r, c in turns]}

    return make_dataset(system, "prompts", tokenizer=tokenizer, split=split, samples=samples).map(asked)


trainer = GRPOTrainer(
    model,
    reward_funcs=verifier_reward(system, tokenizer=tokenizer),
    train_dataset=prompts("train", 1000),
    eval_dataset=prompts("test", 3 * steps),
    peft_config=LoraConfig(r=8, target_modules="all-linear"),
    args=GRPOConfig(
        "runs/roster-grpo",
        max_steps=steps,
        learning_rate=3e-4,
        max_completion_length=40,
        num_generations_eval=1,
        logging_steps=1,
        bf16=False,  # these two are for a CPU
        activation_checkpointing=False,
    ),
)
before = trainer.evaluate()["eval_reward"]
trainer.train()
trainer.save_model()
print(f"Verified at temperature 1: {before:.1%} before, {trainer.evaluate()['eval_reward']:.1%} after")
