# Two processes on a machine with no GPU, over gloo.
# It must say MULTI_GPU: without MPI, Accelerate's MULTI_CPU silently starts one process.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
main_process_ip: 127.0.0.1
main_process_port: 0
