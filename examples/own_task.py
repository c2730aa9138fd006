"""From a verifier and an untuned chat model to a better prover: python examples/own_task.py [MODEL] [INPUTS]"""

import sys

from peft import LoraConfig
from roster import Roster
from transformers import pipeline

from hf_selfprove import SelfProvingPipeline, TranscriptConfig, TranscriptTrainer, evaluate, load, make_dataset

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
count = int(sys.argv[2]) if len(sys.argv) > 2 else 300
system, held_out = Roster(), {"split": "test", "samples": count // 3}

# The untuned model is told the task in words, and its reply is held to the schema.
untuned = load(model, system=system, reasoning_tokens=0, max_tokens=64)
print(f"Untuned: {evaluate(untuned, **held_out)['verifiability']:.1%} verified")

# Rejection sampling: the model's own accepted replies are the training data.
inputs = make_dataset(system, "prompts", tokenizer=untuned.tokenizer, samples=count)["input"]
accepted = [record for record in untuned(list(inputs)) if record["verified"]]

# A tuned model needs no instructions, which are most of the prompt.
options = {"instructions": False, "reasoning_tokens": 0, "limit": 64}
args = TranscriptConfig(
    "runs/roster", annotation_options=options, num_train_epochs=2, per_device_train_batch_size=4, eval_strategy="no"
)
trainer = TranscriptTrainer(model, system, args, accepted, peft_config=LoraConfig(r=8, target_modules="all-linear"))
trainer.train()
trainer.save_model()

tuned: SelfProvingPipeline = pipeline("self-proving", model="runs/roster", system=system)
print(f"Tuned on {len(accepted)} replies: {evaluate(tuned, **held_out)['verifiability']:.1%} verified")
print(tuned({"mon": ["Ann", "Max"], "tue": ["Zoe", "Ian"], "wed": ["Lee", "Ann"], "thu": ["Ben", "Dan"]}, attempts=4))
