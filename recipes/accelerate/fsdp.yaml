# Shards the weights, for models too large to train on one GPU. Not for Muon or PPO.
# NOT RUN: never launched on a GPU. The trainer picks the precision.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_processes: 8
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: FULL_STATE_DICT
