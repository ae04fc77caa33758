# One device.

device: auto  # auto, cpu, cuda, cuda:N or mps. auto tries CUDA, then MPS, then the CPU
devices: 1  # Number of processes that share each batch (DDP); must divide budget.batch
precision: auto  # auto, float32, bfloat16 or float16
compile: auto  # Compile the training step: true, false, or auto for a long stage on CUDA
winograd: true  # Use the Winograd kernel for 3×3 convolutions on a CPU in float32
workers: null  # Data loader processes; null means 0 on a CPU and up to 8 for a GPU
log_every: 10  # Logging interval in steps
checkpoint_seconds: 300  # Checkpoint interval in seconds
num_nodes: 1  # Number of machines that share each batch, each with trainer.devices processes
accumulate_grad_batches: 1  # Batches of budget.batch crops in each optimizer step
gradient_clip_val: null  # Maximum norm of the gradient; null for no clipping
profiler: null  # simple, advanced or pytorch. Writes fit-profile.txt into the run directory
