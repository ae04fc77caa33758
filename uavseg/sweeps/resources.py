"""Dividing one machine's cores, memory and GPUs among concurrent jobs."""

import os
import subprocess
from collections.abc import Sequence
from itertools import batched

import joblib
import psutil
import torch

from uavseg.config import Config
from uavseg.sweeps.gpu_sharing import SharedGpu
from uavseg.utils.device import select_device

# Upper estimates for a MEKD job on the CPU.
BYTES_PER_RANK = 3 * 2**30  # libraries, weights and optimizer state
BYTES_PER_PIXEL = 5000  # activations, per pixel of a batch
# What a job on a GPU needs of the host: its training process, and its share of the loader processes.
CORES_PER_GPU_JOB = 2
HOST_BYTES_PER_GPU_JOB = 4 * 2**30
USABLE_GPU_FRACTION = 0.9
QUERY_TIMEOUT_SECONDS = 30
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def allocate_slots(configs: Sequence[Config], job_count: int) -> list[dict[str, str]]:
    """Assign threads and GPUs to each job that may run concurrently.

    Args:
        configs: All runs of the sweep, finished ones included. Thread counts affect rounding, so they must
            not depend on how much work remains.
        job_count: The number of concurrent jobs. Below 1, as many as the hardware allows.

    Returns:
        The environment variables of each slot.
    """
    core_count = joblib.cpu_count()
    rank_count = max(config.trainer.devices for config in configs)
    device = select_device(configs[0].trainer.device)
    gpu_groups: list[str] = []
    if device.type == "cuda" and device.index is None:
        gpu_groups = _group_gpus(rank_count)
    if job_count < 1 and device.type == "cpu":
        pixel_count = max(config.budget.batch * config.budget.crop**2 for config in configs)
        job_bytes = rank_count * BYTES_PER_RANK + pixel_count * BYTES_PER_PIXEL
        job_count = min(core_count // rank_count, psutil.virtual_memory().total // job_bytes)
    if job_count < 1:
        job_count = max(1, len(gpu_groups))

    thread_count = os.environ.get("OMP_NUM_THREADS", str(max(1, core_count // (job_count * rank_count))))
    slots = [dict.fromkeys(THREAD_VARIABLES, thread_count) for _ in range(job_count)]
    if gpu_groups:
        for index, slot in enumerate(slots):
            slot["CUDA_VISIBLE_DEVICES"] = gpu_groups[index % len(gpu_groups)]
    return slots


def find_shared_gpus(configs: Sequence[Config], job_count: int, *, use_all_gpus: bool) -> list[SharedGpu]:
    """Return the GPUs that the jobs of a sweep can share; none unless each job uses the same single one.

    Args:
        configs: The stages that may run concurrently.
        job_count: The limit on concurrent jobs on all GPUs. Below 1, what the host's cores and memory allow.
        use_all_gpus: Whether ``trainer.device=cuda`` stands for any GPU, instead of the first.
    """
    device, *other_devices = {select_device(config.trainer.device) for config in configs}
    if other_devices or device.type != "cuda" or any(config.trainer.world_size > 1 for config in configs):
        return []
    environments: dict[int, dict[str, str]] = {device.index or 0: {}}
    if use_all_gpus and device.index is None:
        environments = {index: {"CUDA_VISIBLE_DEVICES": name} for index, name in enumerate(_group_gpus(1))}
    core_count = joblib.cpu_count()
    if job_count < 1:
        host_job_count = psutil.virtual_memory().total // HOST_BYTES_PER_GPU_JOB
        job_count = max(len(environments), min(core_count // CORES_PER_GPU_JOB, host_job_count))
    # The thread count can be part of the compile cache's key, so it does not depend on the number of stages.
    thread_counts = dict.fromkeys(THREAD_VARIABLES, core_count // job_count)
    # Each job's compiler would otherwise start a process for each core.
    thread_counts["TORCHINDUCTOR_COMPILE_THREADS"] = core_count // min(job_count, len(configs))
    thread_limits = {name: os.environ.get(name, str(max(1, count))) for name, count in thread_counts.items()}
    return [
        SharedGpu(
            environment | thread_limits,
            USABLE_GPU_FRACTION * _query_free_bytes(index),
            max_job_count=len(range(position, job_count, len(environments))),
        )
        for position, (index, environment) in enumerate(list(environments.items())[:job_count])
    ]


def _query_free_bytes(gpu_index: int) -> int:
    """Return a GPU's free memory, or its total if the driver does not tell. This creates no CUDA context."""
    properties = torch.cuda.get_device_properties(gpu_index)
    command = [
        "nvidia-smi",
        f"--id=GPU-{properties.uuid}",
        "--query-gpu=memory.free",
        "--format=csv,noheader,nounits",
    ]
    try:
        free_mebibytes = subprocess.check_output(
            command, stderr=subprocess.DEVNULL, timeout=QUERY_TIMEOUT_SECONDS
        )
        return min(properties.total_memory, int(free_mebibytes) * 2**20)
    except OSError, ValueError, subprocess.SubprocessError:
        return properties.total_memory


def _group_gpus(group_size: int) -> list[str]:
    """Split the visible GPUs into values of ``CUDA_VISIBLE_DEVICES``, dropping an incomplete last group."""
    gpu_count = torch.cuda.device_count()
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count))))
    groups = batched(visible_ids.split(",")[:gpu_count], group_size, strict=False)
    return [",".join(group) for group in groups if len(group) == group_size]
