# Shards weights, gradients and optimizer state. Needs deepspeed. Not for Muon or PPO.
# NOT RUN: never launched on a GPU. The trainer picks the precision.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 8
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: false
  zero3_save_16bit_model: true
  gradient_accumulation_steps: auto
  offload_optimizer_device: none
  offload_param_device: none
