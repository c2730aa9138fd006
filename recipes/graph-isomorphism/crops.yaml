# The first stage of graph-isomorphism/refinement. Short rows teach the matching of vertices by their colours.
system: graph-isomorphism
format:
  annotation: swaps
data:
  bound: 8
  distribution: {same-degrees: 0.3, mirrored: 0.7}
  crop: 48
model:
  config:
    hidden_size: 96
    intermediate_size: 192
    num_hidden_layers: 3
    num_attention_heads: 4
    head_dim: 32
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 100000.0}
    use_sliding_window: true
    sliding_window: 8
    layer_types: [sliding_attention, full_attention, full_attention]
  embedding_std: 0.3
  attention_gain: 2.0
method:
  name: sft
  muon_learning_rate: 0.015
trainer:
  max_steps: 2400
  per_device_train_batch_size: 8
  learning_rate: 0.01
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 100
  eval_strategy: "no"
