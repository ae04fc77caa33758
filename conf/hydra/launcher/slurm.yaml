# Requires the "slurm" extra. A job that times out or is preempted saves a checkpoint, is requeued and resumes.
defaults:
  - submitit_slurm
  - _self_

timeout_min: 720
max_num_timeout: 100
signal_delay_s: 120
nodes: ${trainer.num_nodes}
tasks_per_node: 1  # with trainer.devices above 1, the job starts its other ranks itself
gpus_per_node: ${trainer.devices}
cpus_per_task: 8
mem_gb: 32
additional_parameters:
  requeue: true
