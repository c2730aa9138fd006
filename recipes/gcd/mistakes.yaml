# Teaches a prover to try again after its own rejected attempts, for `--retry context`.
data:
  mistakes: 0.5
  validation_samples: 500
model:
  name_or_path: ./runs/gcd/tl
method:
  name: sft
  muon_learning_rate: 0.005
trainer:
  max_steps: 1500
  per_device_train_batch_size: 64
  learning_rate: 0.0025
  warmup_steps: 20
  logging_steps: 100
  eval_steps: 1500
