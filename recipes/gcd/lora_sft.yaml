# Teaches a small chat model to write Euclid's algorithm in readable lines. Runs on a CPU.
system: gcd
format:
  annotation: lines
  options: {quotients: powers}  # this model knows next to no arithmetic, so it is taught only to add and subtract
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
  global_batch_size: 2
trainer:
  max_steps: 1000
  per_device_train_batch_size: 1  # on a CPU, padding costs more than batching saves
  learning_rate: 1e-3
  adam_beta2: 0.99
  warmup_steps: 20
  logging_steps: 50
  eval_steps: 1000
  save_steps: 100
