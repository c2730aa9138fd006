# NOT RUN: never launched on a GPU. The trainer picks the precision.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_processes: 1
