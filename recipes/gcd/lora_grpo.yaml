# Goes on training the adapter of gcd/lora_sft, on the verifier's reward. Runs on a CPU.
data:
  validation_samples: 64
model:
  name_or_path: ./runs/gcd/lora_sft
method:
  name: grpo
  global_batch_size: 32
trainer:
  max_steps: 30
  per_device_train_batch_size: 2
  num_generations: 4
  loss_type: dr_grpo
  max_completion_length: 384
  learning_rate: 5e-5
  logging_steps: 1
  eval_steps: 0.5
  save_steps: 2
