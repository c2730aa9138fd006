# The recipe of builtin:graph-isomorphism: a backtracking search on any two graphs of up to 8 vertices.
system: graph-isomorphism
format:
  annotation: search
data:
  bound: 8
  distribution: {any-pair: 0.7, same-degrees: 0.1, varied: 0.2}
  validation_samples: 200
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
    sliding_window: 24
    layer_types: [sliding_attention, full_attention, full_attention]
  embedding_std: 0.2
  attention_gain: 2.0
method:
  name: sft
  max_minutes: 120
trainer:
  max_steps: 9000
  per_device_train_batch_size: 2  # a search on regular graphs is long, and would pad a larger batch
  gradient_accumulation_steps: 3
  logging_steps: 100
  eval_steps: 9000
