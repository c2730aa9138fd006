# The second stage of paper/tl_then_rlvf: 4 million steps of 2,048 rollouts.
# The paper: over a month on one GPU. The optimizer's settings here are not the paper's, and are untuned.
# NOT RUN at full size.
data:
  samples: 10_240_000
  validation_samples: 1000
model:
  name_or_path: ./runs/paper/tl
method:
  name: rlvf
  global_batch_size: 2048
trainer:
  use_cpu: false
  max_steps: 4_000_000
  per_device_train_batch_size: 2048
  learning_rate: 1e-4
  lr_scheduler_type: constant
  adam_beta2: 0.95
  eval_on_start: true
  logging_steps: 500
  eval_steps: 10_000
  save_steps: 10_000
