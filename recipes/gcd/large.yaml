# Pairs of up to nine digits: the first stage of builtin:gcd-large, before gcd/large_64bit and gcd/large_polish.
system: gcd
format:
  annotation: steps
data:
  bound: 999_999_999
  distribution: {log-uniform: 0.35, uniform: 0.25, same-size: 0.15, common-factor: 0.25}
  crop: 4
  validation_samples: 300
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
  muon_learning_rate: 0.008
trainer:
  max_steps: 14000
  per_device_train_batch_size: 8
  learning_rate: 0.006
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 500
  eval_steps: 0.5
  torch_compile: true
