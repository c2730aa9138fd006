"""The verifier as the reward of a stock TRL trainer: python examples/own_grpo.py [MODEL] [STEPS]"""

import json
import sys

from meeting import Meeting
from peft import LoraConfig
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from hf_selfprove import make_dataset, verifier_reward

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 50
system, tokenizer = Meeting(), AutoTokenizer.from_pretrained(model)
# A larger model can take the dataset's own prompt. One this small follows a solved example better than a schema.
shown = [
    {"role": "system", "content": system.statement},
    {"role": "user", "content": '{"ann": ["March", "July"], "ben": ["May", "July"]}'},
    {"role": "assistant", "content": '{"answer": "July"}'},
]


def prompts(split, samples):
    rows = make_dataset(system, "prompts", tokenizer=tokenizer, split=split, samples=samples)
    return rows.map(lambda row: {"prompt": [*shown, {"role": "user", "content": json.dumps(row["input"])}]})


for_a_cpu = {"bf16": False, "activation_checkpointing": False, "max_completion_length": 10, "num_generations_eval": 1}
trainer = GRPOTrainer(
    model,
    reward_funcs=verifier_reward(system, tokenizer=tokenizer),
    train_dataset=prompts("train", 1000),
    eval_dataset=prompts("test", 4 * steps),
    peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
    args=GRPOConfig("runs/meeting", max_steps=steps, learning_rate=3e-4, **for_a_cpu),
)
before = trainer.evaluate()["eval_reward"]
trainer.train()
trainer.save_model()
print(f"Verified at temperature 1: {before:.1%} before, {trainer.evaluate()['eval_reward']:.1%} after")
