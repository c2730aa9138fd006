# The paper's annotated transcripts, in its own format and range, with a seventh of its parameters and with Muon.
# gcd/paper_range_again goes on from here. docs/results.md has the figures.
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
    hidden_size: 128
    intermediate_size: 384
    num_hidden_layers: 4
    num_attention_heads: 8
    initializer_range: 0.04
    rope_parameters: {rope_type: default, rope_theta: 100.0}
  embedding_std: 0.3
  attention_gain: 1.5
method:
  name: sft
  muon_learning_rate: 0.015
trainer:
  max_steps: 15_000
  per_device_train_batch_size: 48
  learning_rate: 0.007
  adam_beta2: 0.95
  weight_decay: 0.03
  warmup_steps: 50
  logging_steps: 250
  eval_steps: 1500
  torch_compile: true
