#!/bin/bash
# sbatch examples/train.slurm gpu/lora_sft runs/lora_sft
# NOT RUN: never submitted to a cluster. Submit it from the checkout, on a disk that every node sees.
#SBATCH --job-name=selfprove
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

MAIN=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MAIN

# The single quotes leave SLURM_NODEID to each node. A requeued job resumes from its last checkpoint.
srun bash -c '.venv/bin/accelerate launch --config_file recipes/accelerate/multi_node.yaml \
  --num_machines "$SLURM_NNODES" --num_processes $((SLURM_NNODES * 8)) \
  --machine_rank "$SLURM_NODEID" --main_process_ip "$MAIN" \
  -m hf_selfprove train "$1" --output "$2"' train "$1" "$2"
