# The first stage of sumcheck/best. Short crops teach the field's tables, and recall by name.
system:
  name: sumcheck
  parameters: {modulus: 31, degree: 2, variables: 4}
data:
  crop: 5
model:
  config:
    hidden_size: 96
    intermediate_size: 256
    num_hidden_layers: 3
    num_attention_heads: 4
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 100000.0}
    use_sliding_window: true
    sliding_window: 6
    layer_types: [sliding_attention, full_attention, sliding_attention]
  embedding_std: 0.5
method:
  name: sft
  muon_learning_rate: 0.02
trainer:
  max_steps: 2000
  per_device_train_batch_size: 16
  learning_rate: 0.01
  adam_beta2: 0.95
  weight_decay: 0.01
  lr_scheduler_type: constant_with_warmup
  warmup_steps: 20
  logging_steps: 100
  eval_strategy: "no"
