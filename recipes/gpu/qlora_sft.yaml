# QLoRA on a 7B chat model. Needs bitsandbytes.
# NOT RUN beyond two steps on random weights of that size, so its settings are untuned.
system: gcd
format:
  annotation: lines
  encoding: chat
data:
  bound: 9999
  distribution: {log-uniform: 0.5, uniform: 0.5}
model:
  name_or_path: Qwen/Qwen2.5-7B-Instruct
  load_in_4bit: true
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
