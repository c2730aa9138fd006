# The stage after gcd/large. The model grows from 15 digits in base 4 to 32, which hold 64 bits.
data:
  bound: 18_446_744_073_709_551_615
  distribution: {uniform: 0.3, same-size: 0.2, log-uniform: 0.15, common-factor: 0.1, varied: 0.25}
  crop: 4
  validation_samples: 100
model:
  name_or_path: ./runs/gcd/large
method:
  name: sft
  muon_learning_rate: 0.006
  max_minutes: 240  # only a run with a time budget goes back to its failures
trainer:
  seed: 1
  max_steps: 14000
  per_device_train_batch_size: 6
  learning_rate: 0.004
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 100
  eval_steps: 14000
  torch_compile: true
