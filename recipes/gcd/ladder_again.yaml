# A second, shorter cycle for the model of gcd/ladder, at half its learning rates.
model:
  name_or_path: ./runs/gcd/ladder
method:
  name: sft
  muon_learning_rate: 0.007
trainer:
  seed: 1
  max_steps: 6000
  per_device_train_batch_size: 32
  learning_rate: 0.005
  adam_beta2: 0.95
  weight_decay: 0.03
  warmup_steps: 50
  logging_steps: 500
  eval_steps: 3000
  torch_compile: true
  pad_to_multiple_of: 80
