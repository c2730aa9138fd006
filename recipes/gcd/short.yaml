# The first stage of gcd/longer. The honest prover shows four digits, in a format that has room for nine.
system: gcd
format:
  annotation: relay
  options: {width: 15}
data:
  bound: 9999
  distribution: {log-uniform: 0.25, uniform: 0.6, common-factor: 0.15}
  crop: 3
  validation_samples: 100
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
  max_steps: 9000
  per_device_train_batch_size: 8
  learning_rate: 0.006
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 500
  eval_steps: 9000
  torch_compile: true
