# The honest prover shows pairs up to 9,999, in a format without padding that has labels for twelve digits.
system: gcd
format:
  annotation: places
  options: {width: 20}
data:
  bound: 9999
  distribution: {same-size: 0.8, log-uniform: 0.1, common-factor: 0.1}
  crop: 6
model:
  config:
    hidden_size: 96
    intermediate_size: 192
    num_hidden_layers: 3
    num_attention_heads: 4
    head_dim: 32
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 10000.0}
  embedding_std: 0.5
  attention_gain: 2.0
method:
  name: sft
  muon_learning_rate: 0.01
trainer:
  max_steps: 3000
  per_device_train_batch_size: 8
  learning_rate: 0.007
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 200
  eval_steps: 3000
  torch_compile: true
  pad_to_multiple_of: 200
