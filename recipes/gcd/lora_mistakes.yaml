# Teaches the adapter of gcd/lora_sft to try again after its own rejected attempts, for `--retry context`.
# NOT RUN to its end at this size: on one core, sampling the mistakes alone takes over 15 minutes.
data:
  mistakes: 1.0
  validation_samples: 32
model:
  name_or_path: ./runs/gcd/lora_sft
method:
  name: sft
  global_batch_size: 2
trainer:
  max_steps: 128
  per_device_train_batch_size: 1
  learning_rate: 3e-4
  adam_beta2: 0.99
  warmup_steps: 10
  logging_steps: 16
  eval_steps: 128
  save_steps: 32
