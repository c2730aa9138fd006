# A second cycle for the model of gcd/paper_range, on new rows.
data:
  validation_samples: 1000
model:
  name_or_path: ./runs/gcd/paper_range
method:
  name: sft
  muon_learning_rate: 0.01
trainer:
  seed: 1
  max_steps: 13_000
  per_device_train_batch_size: 48
  learning_rate: 0.005
  adam_beta2: 0.95
  weight_decay: 0.03
  warmup_steps: 100
  logging_steps: 250
  eval_steps: 3000
  torch_compile: true
