# After gcd/best, this gives builtin:gcd. It adds varied inputs, and goes back to the rows that the model fails.
data:
  distribution: {log-uniform: 0.15, uniform: 0.25, common-factor: 0.1, varied: 0.5}
  crop: 4
  validation_samples: 500
model:
  name_or_path: ./runs/gcd/best
method:
  name: sft
  muon_learning_rate: 0.003
  max_minutes: 60  # only a run with a time budget goes back to its failures
trainer:
  seed: 1
  max_steps: 5000
  per_device_train_batch_size: 16
  learning_rate: 0.002
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 200
  eval_steps: 5000
  torch_compile: true
