# The paper's RLVF: the gradient of the accepted transcripts' log-probability, and nothing else.
# System, format and range come from the start model, so any prover will do: --set model.name_or_path=M
data:
  validation_samples: 500
model:
  name_or_path: ./runs/gcd/undertrained
method:
  name: rlvf
  global_batch_size: 256
  muon_learning_rate: 0.002
trainer:
  max_steps: 80
  per_device_train_batch_size: 16
  learning_rate: 5e-4
  adam_beta2: 0.95
  eval_on_start: true
  warmup_steps: 2
  logging_steps: 4
  save_steps: 10
