# GRPO on the adapter of gpu/lora_sft, with rollouts from vLLM on the same GPUs. Needs vllm.
# NOT RUN: this recipe has never been run on a GPU, and its settings are untuned.
model:
  name_or_path: ./runs/gpu/lora_sft
method:
  name: grpo
  global_batch_size: 256
trainer:
  use_cpu: false
  use_vllm: true
  vllm_mode: colocate
  max_steps: 300
  per_device_train_batch_size: 8
  activation_checkpointing: true
  num_generations: 8
  loss_type: dr_grpo
  learning_rate: 2e-5
