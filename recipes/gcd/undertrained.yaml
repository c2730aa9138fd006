# The quickstart model, stopped at a high learning rate while most of its proofs still fail: the start for RL.
system: gcd
format:
  annotation: steps
data:
  bound: 9999
  distribution: log-uniform
  crop: 4
  validation_samples: 1000
model:
  config:
    hidden_size: 64
    intermediate_size: 128
    num_hidden_layers: 2
    num_attention_heads: 4
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 100.0}
  embedding_std: 0.5
  attention_gain: 2.0
method:
  name: sft
  muon_learning_rate: 0.02
trainer:
  max_steps: 3000
  per_device_train_batch_size: 8
  learning_rate: 0.01
  adam_beta2: 0.95
  weight_decay: 0.07
  lr_scheduler_type: constant_with_warmup
  warmup_steps: 20
  logging_steps: 250
  eval_steps: 3000
