# The last stage of sumcheck/best. It adds tables as people type them: constant, counting, periodic and so on.
data:
  distribution: {uniform: 0.3, varied: 0.7}
  validation_samples: 32
model:
  name_or_path: ./runs/sumcheck/whole
method:
  name: sft
  muon_learning_rate: 0.003
trainer:
  seed: 1
  max_steps: 400
  per_device_train_batch_size: 1
  gradient_accumulation_steps: 2
  learning_rate: 0.002
  adam_beta2: 0.95
  weight_decay: 0.01
  warmup_steps: 20
  logging_steps: 50
  eval_steps: 400
