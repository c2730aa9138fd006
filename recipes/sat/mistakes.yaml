# Teaches a prover to mend its own rejected assignments from the clause that the verifier names, for `--retry context`.
data:
  mistakes: 1.0
  repairs: true
  samples: 12000
  validation_samples: 500
model:
  name_or_path: ./runs/sat/expert_iteration
method:
  name: expert-iteration
  rounds: 1
  attempts: 4
  muon_learning_rate: 0.01
trainer:
  max_steps: 500
  per_device_train_batch_size: 24
  learning_rate: 0.005
  adam_beta2: 0.95
  warmup_steps: 10
  logging_steps: 100
  eval_steps: 500
