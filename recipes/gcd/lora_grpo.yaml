# Goes on training the adapter of gcd/lora_sft, or one of its checkpoints, on the verifier's reward. Runs on a CPU.
data:
  distribution: uniform
  validation_samples: 64
model:
  name_or_path: ./runs/gcd/lora_sft
method:
  name: grpo
  global_batch_size: 16
trainer:
  max_steps: 48
  per_device_train_batch_size: 1  # on a CPU, padding costs more than batching saves
  generation_batch_size: 64  # but decoding is cheaper in large batches
  num_generations: 4
  loss_type: dr_grpo
  max_completion_length: 384
  learning_rate: 1e-4
  logging_steps: 4
  eval_steps: 48
  save_steps: 4
