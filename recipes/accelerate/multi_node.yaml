# Two machines of eight GPUs, with the output folder on a shared disk.
# Each machine passes --machine_rank and --main_process_ip, as examples/train.slurm does.
# NOT RUN: never launched on a GPU. The trainer picks the precision.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16
main_process_port: 29500
rdzv_backend: static
same_network: true
gpu_ids: all
