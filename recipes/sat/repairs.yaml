# Teaches a prover to mend its own rejected assignments from the clause that the verifier names, for `--retry context`.
data:
  samples: 12000
  validation_samples: 500
model:
  name_or_path: ./runs/sat/expert_iteration
method:
  name: expert-iteration
  rounds: 1
  attempts: 3
  repairs: true
  muon_learning_rate: 0.01
trainer:
  max_steps: 900
  per_device_train_batch_size: 16
  learning_rate: 0.005
  adam_beta2: 0.95
  warmup_steps: 10
  logging_steps: 100
  eval_steps: 900
