# A small new model learns to write notes on a sum, from which a frozen copy of it gives the answer.
data:
  terms: 6
  largest: 99
  validation_samples: 1000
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
warm_up:
  muon_learning_rate: 0.02
  trainer:
    max_steps: 1300
    per_device_train_batch_size: 8
    learning_rate: 0.01
    lr_scheduler_type: constant_with_warmup  # it ends unsure, which leaves RL something to sample
    adam_beta2: 0.95
    warmup_steps: 20
    logging_steps: 100
reader:
  model:
    architecture: llama
    config: {hidden_size: 64, num_hidden_layers: 2, initializer_range: 0.04}
    embedding_std: 0.5
  warm_up:
    muon_learning_rate: 0.02
    trainer:
      max_steps: 600
      per_device_train_batch_size: 8
      learning_rate: 0.01
      adam_beta2: 0.95
      warmup_steps: 20
      logging_steps: 100
method:
  name: markovian
  optimizer: grpo
  predictor: frozen
  global_batch_size: 128
  muon_learning_rate: 0.002
trainer:
  max_steps: 400
  max_completion_length: 64
  num_generations: 8
  per_device_train_batch_size: 32
  beta: 0.0
  learning_rate: 5e-4
  adam_beta2: 0.95
  logging_steps: 25
  eval_steps: 50
  eval_on_start: true
