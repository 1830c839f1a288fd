# A Slurm job for each job. Needs the extra `slurm`, an output_dir that every node sees, and a
# tracking.uri of an MLflow server.
defaults:
  - submitit_slurm

timeout_min: 240
cpus_per_task: 4
mem_gb: 16
array_parallelism: 16
