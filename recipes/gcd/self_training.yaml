# The second stage of gcd/longer: the model learns from its own verified proofs, of pairs one place longer each round.
data:
  distribution: {log-uniform: 0.25, uniform: 0.55, common-factor: 0.2}
  crop: 4
  samples: 500
  validation_samples: 100
model:
  name_or_path: ./runs/short
method:
  name: expert-iteration
  rounds: 10
  attempts: 3
  temperature: 0.7
  curriculum: {bound: 99_999_999, factor: 4, step: 3, threshold: 0.5}
  muon_learning_rate: 0.001
trainer:
  max_steps: 400
  per_device_train_batch_size: 8
  learning_rate: 0.0007
  adam_beta2: 0.95
  warmup_steps: 20
  logging_steps: 200
  eval_strategy: "no"
  torch_compile: true
