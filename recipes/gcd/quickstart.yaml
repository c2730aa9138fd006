# A small prover for pairs up to 9,999, in a few minutes on two cores. `make demo` runs it.
system: gcd
format:
  annotation: steps
data:
  bound: 9999
  distribution: {log-uniform: 0.35, uniform: 0.4, common-factor: 0.25}
  crop: 5
model:
  config:
    hidden_size: 64
    intermediate_size: 128
    num_hidden_layers: 2
    num_attention_heads: 4
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 100.0}
  embedding_std: 0.3
  factored: true
  attention_gain: 2.0
method:
  name: sft
  muon_learning_rate: 0.015
trainer:
  max_steps: 1800
  per_device_train_batch_size: 8
  learning_rate: 0.01
  adam_beta2: 0.95
  warmup_steps: 20
  logging_steps: 100
