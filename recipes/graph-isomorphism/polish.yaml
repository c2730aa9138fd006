# The last stage of graph-isomorphism/refinement: new rows, in larger batches and at lower rates.
data:
  distribution: {same-degrees: 0.6, mirrored: 0.4}
  validation_samples: 32
model:
  name_or_path: ./runs/graph-isomorphism/whole
method:
  name: sft
  muon_learning_rate: 0.004
trainer:
  seed: 1
  max_steps: 3000
  per_device_train_batch_size: 6
  learning_rate: 0.003
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 100
  eval_steps: 3000
  save_steps: 500
