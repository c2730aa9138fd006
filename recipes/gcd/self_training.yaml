# The second stage of gcd/longer: the model learns from its own verified proofs, of pairs up to a place longer each round.
data:
  bound: 399_999
  distribution: {log-uniform: 0.15, uniform: 0.7, common-factor: 0.15}
  crop: 3
  samples: 250
  validation_samples: 100
model:
  name_or_path: ./runs/gcd/short
method:
  name: expert-iteration
  rounds: 14
  attempts: 2
  temperature: 0.5
  curriculum: {bound: 99_999_999, factor: 2, threshold: 0.75}
  muon_learning_rate: 0.001
trainer:
  max_steps: 200
  per_device_train_batch_size: 8
  learning_rate: 0.0007
  adam_beta2: 0.95
  warmup_steps: 20
  logging_steps: 200
  eval_strategy: "no"
