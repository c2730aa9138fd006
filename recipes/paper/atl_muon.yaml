# The format, the range and the model size of paper/atl, with this package's architecture and optimiser, on fresh rows.
# It trains for 12 minutes, or until 99% of the validation draws are proved. docs/results.md has the figures.
system: gcd
format:
  annotation: paper
  options: {base: 210, cutoff: 7}
data:
  bound: 10_000
  distribution: log-uniform
  validation_samples: 1000
model:
  config:
    hidden_size: 256
    intermediate_size: 672
    num_hidden_layers: 8
    num_attention_heads: 8
    initializer_range: 0.03
    rope_parameters: {rope_type: default, rope_theta: 100.0}
  embedding_std: 0.3
  attention_gain: 1.5
method:
  name: sft
  max_minutes: 12
  muon_learning_rate: 0.008
trainer:
  use_cpu: false
  max_steps: 100_000
  per_device_train_batch_size: 512
  learning_rate: 0.003
  weight_decay: 0.05
  warmup_steps: 100
  torch_compile: true
  pad_to_multiple_of: 96
  dataloader_num_workers: 8
  logging_steps: 500
  eval_steps: 4000
  save_steps: 4000
