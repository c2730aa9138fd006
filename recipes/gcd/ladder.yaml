# The paper's annotated transcripts, on a range that two cores can learn: numbers of two digits, as in the paper.
# With `format={annotation: plain, options: {base: 10}}`, or `answer-only`, it gives the paper's other rows.
system: gcd
format:
  annotation: paper
  options: {base: 10, cutoff: 5}
data:
  bound: 99
  distribution: {log-uniform: 0.5, uniform: 0.35, common-factor: 0.15}
model:
  config: {hidden_size: 64, intermediate_size: 256, num_hidden_layers: 4, num_attention_heads: 4, initializer_range: 0.04}
method:
  name: sft
  muon_learning_rate: 0.015
trainer:
  max_steps: 12000
  per_device_train_batch_size: 32
  learning_rate: 0.01
  adam_beta2: 0.95
  weight_decay: 0.03
  warmup_steps: 50
  logging_steps: 500
  eval_steps: 3000
  torch_compile: true
  pad_to_multiple_of: 80
