# A prover with no scratchpad. The solver lists the red vertices in the order of its search, which serves as one.
system: bipartite.py
format:
  options: {limit: 64}  # words in an input, and in a reply
data:
  validation_samples: 500
model:
  config:
    hidden_size: 64
    intermediate_size: 192
    num_hidden_layers: 4
    num_attention_heads: 4
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 10000.0}
  embedding_std: 0.5
  attention_gain: 2.0
method:
  name: sft
  muon_learning_rate: 0.015
trainer:
  max_steps: 7000
  per_device_train_batch_size: 32
  learning_rate: 0.01
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 200
