# A prover-verifier game between two small new models, on sums of four numbers.
data:
  terms: 4
  largest: 25
  validation_samples: 500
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
    max_steps: 500
    per_device_train_batch_size: 16
    learning_rate: 0.01
    adam_beta2: 0.95
    warmup_steps: 20
    logging_steps: 100
verifier:
  model:
    config:
      hidden_size: 48
      intermediate_size: 96
      num_hidden_layers: 3
      num_attention_heads: 4
      initializer_range: 0.04
      rope_parameters: {rope_type: default, rope_theta: 100.0}
    embedding_std: 0.5
    attention_gain: 2.0
  warm_up:
    muon_learning_rate: 0.02
    trainer:
      max_steps: 800
      per_device_train_batch_size: 16
      learning_rate: 0.01
      adam_beta2: 0.95
      warmup_steps: 20
      logging_steps: 200
  problems: 3000
  language_loss: 1.0
  muon_learning_rate: 0.01
  trainer:
    max_steps: 500
    per_device_train_batch_size: 16
    learning_rate: 0.003
    adam_beta2: 0.95
    warmup_steps: 20
    logging_steps: 200
method:
  name: checkability
  rounds: 3
  reward: src
  global_batch_size: 128
  muon_learning_rate: 0.004
trainer:
  max_steps: 150
  max_completion_length: 40
  per_device_train_batch_size: 64
  generation_batch_size: 256
  lam: 1.0
  vf_coef: 0.1
  learning_rate: 5e-4
  adam_beta2: 0.95
  logging_steps: 15
  eval_steps: 30
