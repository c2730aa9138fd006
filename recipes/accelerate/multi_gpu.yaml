# Data parallel on one machine. Set the number of GPUs with --num_processes.
# NOT RUN: never launched on a GPU. The trainer picks the precision.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 8
gpu_ids: all
