# After gcd/large_64bit, this gives builtin:gcd-large. It has more pairs of very different sizes, whose quotients are long.
data:
  distribution: {log-uniform: 0.35, varied: 0.35, uniform: 0.15, common-factor: 0.15}
  crop: 4
  validation_samples: 200
model:
  name_or_path: ./runs/gcd/large_64bit
method:
  name: sft
  muon_learning_rate: 0.0015
  max_minutes: 60  # only a run with a time budget goes back to its failures
trainer:
  seed: 2
  max_steps: 4000
  per_device_train_batch_size: 8
  learning_rate: 0.001
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 200
  eval_steps: 4000
  torch_compile: true
