# The first stage of builtin:gcd, which gcd/best_varied finishes. docs/results.md has its figures.
system: gcd
format:
  annotation: steps
data:
  bound: 9999
  distribution: {log-uniform: 0.35, uniform: 0.4, common-factor: 0.25}
  crop: 4
  validation_samples: 500
model:
  config:
    hidden_size: 96
    intermediate_size: 192
    num_hidden_layers: 3
    num_attention_heads: 6
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 100.0}
  embedding_std: 0.5
  attention_gain: 2.0
method:
  name: sft
  muon_learning_rate: 0.01
trainer:
  max_steps: 6000
  per_device_train_batch_size: 16
  learning_rate: 0.007
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 200
