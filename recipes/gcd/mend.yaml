# Trains builtin:gcd on the failures that an audit has found: `selfprove audit --bound 16383 --output runs/audit`.
data:
  name_or_path: ./runs/audit/failures
  crop: 4
  validation_samples: 1000
model:
  name_or_path: builtin:gcd
method:
  name: sft
trainer:
  max_steps: 100
  per_device_train_batch_size: 16
  learning_rate: 3e-5  # low, since no other rows stand beside them
  warmup_steps: 10
  logging_steps: 20
  eval_steps: 100
