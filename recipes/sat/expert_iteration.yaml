# From the verifier alone: round 1 keeps the random assignments that pass, and later rounds the model's own.
system: sat
data:
  bound: 4
  samples: 4000
  validation_samples: 500
model:
  config:
    hidden_size: 64
    intermediate_size: 128
    num_hidden_layers: 3
    num_attention_heads: 4
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 10000.0}
  embedding_std: 0.5
  attention_gain: 2.0
method:
  name: expert-iteration
  rounds: 12
  attempts: 4
  curriculum: {bound: 8, step: 2, threshold: 0.4}
  muon_learning_rate: 0.01
trainer:
  max_steps: 200
  per_device_train_batch_size: 32
  learning_rate: 0.005
  adam_beta2: 0.95
  warmup_steps: 10
  logging_steps: 100
  eval_steps: 200
