# LoRA on a 1.7B chat model.
# NOT RUN: this recipe has never been run on a GPU, and its settings are untuned.
system: gcd
format:
  annotation: lines
  encoding: chat
data:
  bound: 9999
  distribution: {log-uniform: 0.5, uniform: 0.5}
model:
  name_or_path: HuggingFaceTB/SmolLM2-1.7B-Instruct
lora:
  r: 32
  lora_alpha: 64
method:
  name: sft
  global_batch_size: 64
trainer:
  use_cpu: false
  max_steps: 2000
  per_device_train_batch_size: 8
  activation_checkpointing: true
  learning_rate: 3e-4
  warmup_steps: 50
