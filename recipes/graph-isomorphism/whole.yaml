# The second stage of graph-isomorphism/refinement. Whole transcripts teach the colouring.
data:
  distribution: {same-degrees: 0.6, mirrored: 0.4}
  validation_samples: 32  # a "no" takes ten dialogues
model:
  name_or_path: ./runs/graph-isomorphism/crops
method:
  name: sft
  muon_learning_rate: 0.01
trainer:
  max_steps: 5000
  per_device_train_batch_size: 3
  learning_rate: 0.007
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 100
  eval_steps: 5000
