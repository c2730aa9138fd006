# What the sweeps vary: the paper's annotation, with two digits a number as there, at a size for one core.
system: gcd
format:
  annotation: paper
  options: {base: 30}
data:
  bound: 899
  validation_samples: 2000
model:
  config:
    hidden_size: 64
    intermediate_size: 128
    num_hidden_layers: 3
    num_attention_heads: 4
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 100.0}
  embedding_std: 0.5
  attention_gain: 2.0
method:
  name: sft
  muon_learning_rate: 0.015
trainer:
  max_steps: 1500
  per_device_train_batch_size: 32
  learning_rate: 0.01
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 100
  eval_steps: 1500
