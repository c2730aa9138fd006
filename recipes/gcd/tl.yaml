# Transcript learning: the GCD and its Bezout proof, with no working.
# The paper's format, at a size for two cores.
system: gcd
format:
  annotation: plain
  options: {base: 210}
data:
  bound: 209
model:
  config: {hidden_size: 96, intermediate_size: 192, num_hidden_layers: 3, num_attention_heads: 6, initializer_range: 0.04}
method:
  name: sft
  muon_learning_rate: 0.01
trainer:
  max_steps: 600
  per_device_train_batch_size: 96
  learning_rate: 0.005
  warmup_steps: 20
  logging_steps: 100
