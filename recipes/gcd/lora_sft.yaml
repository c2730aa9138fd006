# Teaches a small chat model to write Euclid's algorithm in readable lines. Runs on a CPU.
system: gcd
format:
  annotation: lines
  encoding: chat
data:
  bound: 99
  distribution: uniform
  validation_samples: 64
model:
  name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
lora:
  r: 16
  lora_alpha: 32
method:
  name: sft
  global_batch_size: 4
trainer:
  max_steps: 1200
  per_device_train_batch_size: 1  # on a CPU, padding costs more than batching saves
  learning_rate: 1.5e-3
  warmup_steps: 20
  logging_steps: 20
  save_steps: 50
