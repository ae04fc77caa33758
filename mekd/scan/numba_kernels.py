"""The selective scan's CPU kernels.

A task is one sample, one group and up to `BLOCK_CHANNELS` of the group's channels. It iterates over time in
chunks of `CHUNK_LENGTH` steps, one vector of channels at a time, so its working set stays in the cache. The
forward pass saves the state at the start of each chunk, and the backward pass recomputes the chunk from it.

Shapes, where `channels` is the number in one group and a multiple of `LANES`:
    u, delta, z, out: (groups, batch, length, channels). An empty `z` means no gate.
    A: (groups, state, channels)
    B, C: (groups, batch, length, state)
    D, bias: (groups, channels)
    checkpoints: (groups, batch, chunks, state, channels). If empty, none are saved.
    last_state: (groups, batch, state, channels)
"""

# Gradients are named after the scan's symbols A, B, C and D.
# ruff: noqa: N803, N806

from typing import Any

import numpy as np
from numpy import ndarray

from mekd.scan.inputs import CPU_CHUNK_LENGTH
from uavseg.ops.host import compile_kernel
from uavseg.ops.simd import (
    LANES,
    LOG2_E,
    accumulate,
    compile_inline,
    exp2,
    load,
    sigmoid,
    silu_derivative,
    softplus,
    store,
    sum_lanes,
    zeros,
)

CHUNK_LENGTH = CPU_CHUNK_LENGTH
BLOCK_CHANNELS = 256


@compile_inline
def _locate_task(task: int, groups: int, channels: int) -> tuple[int, int, int, range]:
    """Return a task's sample, group and block, and the first channel of each of its vectors."""
    block_count = (channels + BLOCK_CHANNELS - 1) // BLOCK_CHANNELS
    block = task % block_count
    vector_starts = range(block * BLOCK_CHANNELS, min((block + 1) * BLOCK_CHANNELS, channels), LANES)
    return task // (groups * block_count), task // block_count % groups, block, vector_starts


@compile_inline
def _gather_steps(source: ndarray, origin: tuple[int, int, int, int], step_count: int, rows: ndarray) -> None:
    """Copy `step_count` steps of one vector. The loop does nothing else, so that its cache misses overlap."""
    sample, start, group, channel = origin
    for t in range(step_count):
        store(rows, t, load(source, (group, sample, start + t, channel)))


@compile_inline
def _compute_step_size(biased_delta: Any, use_softplus: bool) -> Any:
    return softplus(biased_delta) if use_softplus else biased_delta


@compile_inline
def _make_unsigned_index(sample: int, t: int, group: int, n: int) -> tuple[np.uint64, ...]:
    """Build an index of `B` and `C` that avoids Numba's check for negative indices."""
    return np.uint64(group), np.uint64(sample), np.uint64(t), np.uint64(n)


@compile_inline
def _allocate_chunk() -> ndarray:
    return np.empty((CHUNK_LENGTH, LANES), np.float32)


@compile_kernel(4, 4, 3, 4, 4, 2, 4, 2, 4, 4, 5, flag_count=1)
def scan_forward(
    tasks: ndarray,
    u: ndarray,
    delta: ndarray,
    A: ndarray,
    B: ndarray,
    C: ndarray,
    D: ndarray,
    z: ndarray,
    bias: ndarray,
    out: ndarray,
    last_state: ndarray,
    checkpoints: ndarray,
    use_softplus: bool,
) -> None:
    """Run the forward pass of some tasks. The module docstring gives the shapes.

    Args:
        tasks: The task indices.
        u: The input.
        delta: The step size before bias and softplus.
        A: The decay rates.
        B: The input projection.
        C: The output projection.
        D: The weight of the skip connection.
        z: The gate.
        bias: The bias of `delta`.
        out: Receives the output.
        last_state: Zero on entry. Receives the final state.
        checkpoints: Receives the state at the start of each chunk, unless it is empty.
        use_softplus: Whether to apply the softplus to the step size.
    """
    groups, _, length, channels = u.shape
    inputs = _allocate_chunk()
    steps = _allocate_chunk()
    gates = _allocate_chunk()
    scaled_inputs = _allocate_chunk()
    outputs = _allocate_chunk()
    for task in tasks:
        sample, group, _, vector_starts = _locate_task(task, groups, channels)
        for start in range(0, length, CHUNK_LENGTH):
            step_count = min(CHUNK_LENGTH, length - start)
            for channel in vector_starts:
                origin = (sample, start, group, channel)
                _gather_steps(u, origin, step_count, inputs)
                _gather_steps(delta, origin, step_count, steps)
                if z.size:
                    _gather_steps(z, origin, step_count, gates)
                for t in range(step_count):
                    step = _compute_step_size(load(steps, t) + load(bias, (group, channel)), use_softplus)
                    store(steps, t, step)
                    store(scaled_inputs, t, step * load(inputs, t))
                    store(outputs, t, load(D, (group, channel)) * load(inputs, t))

                for n in range(A.shape[1]):
                    rate = load(A, (group, n, channel)) * LOG2_E
                    state = load(last_state, (group, sample, n, channel))
                    if checkpoints.size:
                        store(checkpoints, (group, sample, start // CHUNK_LENGTH, n, channel), state)
                    for t in range(step_count):
                        index = _make_unsigned_index(sample, start + t, group, n)
                        state = exp2(load(steps, t) * rate) * state + load(scaled_inputs, t) * B[index]
                        accumulate(outputs, t, state * C[index])
                    store(last_state, (group, sample, n, channel), state)

                for t in range(step_count):
                    output = load(outputs, t)
                    if z.size:
                        output *= load(gates, t) * sigmoid(load(gates, t))
                    store(out, (group, sample, start + t, channel), output)


@compile_kernel(4, 4, 3, 4, 4, 2, 4, 2, 5, 4, 4, 4, 4, 5, 5, 3, 4, 3, flag_count=1)
def scan_backward(
    tasks: ndarray,
    u: ndarray,
    delta: ndarray,
    A: ndarray,
    B: ndarray,
    C: ndarray,
    D: ndarray,
    z: ndarray,
    bias: ndarray,
    checkpoints: ndarray,
    grad_out: ndarray,
    grad_u: ndarray,
    grad_delta: ndarray,
    grad_A: ndarray,
    grad_B: ndarray,
    grad_C: ndarray,
    grad_D: ndarray,
    grad_z: ndarray,
    grad_bias: ndarray,
    use_softplus: bool,
) -> None:
    """Run the backward pass of some tasks. The caller sums the gradients across tasks.

    Args:
        tasks: The task indices.
        u: The input.
        delta: The step size before bias and softplus.
        A: The decay rates.
        B: The input projection.
        C: The output projection.
        D: The weight of the skip connection.
        z: The gate.
        bias: The bias of `delta`.
        checkpoints: The states that the forward pass saved.
        grad_out: The gradient of the output.
        grad_u: Receives the gradient of `u`.
        grad_delta: Receives the gradient of `delta`.
        grad_A: Zero on entry. Accumulates the gradient of `A`, with a dimension of samples.
        grad_B: Receives the gradient of `B`, with a leading dimension of channel blocks.
        grad_C: As `grad_B`, for `C`.
        grad_D: As `grad_A`, for `D`.
        grad_z: Receives the gradient of `z`, unless `z` is empty.
        grad_bias: As `grad_A`, for `bias`.
        use_softplus: Whether the forward pass applied the softplus.
    """
    groups, _, length, channels = u.shape
    state_size = A.shape[1]
    inputs = _allocate_chunk()
    deltas = _allocate_chunk()
    steps = _allocate_chunk()
    gates = _allocate_chunk()
    scaled_inputs = _allocate_chunk()
    outputs = _allocate_chunk()
    decays = _allocate_chunk()
    decayed_states = _allocate_chunk()
    grad_gated = _allocate_chunk()
    grad_outputs = _allocate_chunk()
    grad_scaled_inputs = _allocate_chunk()
    grad_steps = _allocate_chunk()
    grad_B_lanes = np.zeros((state_size, CHUNK_LENGTH, LANES), np.float32)
    grad_C_lanes = np.zeros((state_size, CHUNK_LENGTH, LANES), np.float32)
    for task in tasks:
        sample, group, block, vector_starts = _locate_task(task, groups, channels)
        grad_carried_state = np.zeros((state_size, BLOCK_CHANNELS), np.float32)
        for chunk in range((length - 1) // CHUNK_LENGTH, -1, -1):
            start = chunk * CHUNK_LENGTH
            step_count = min(CHUNK_LENGTH, length - start)
            for channel in vector_starts:
                origin = (sample, start, group, channel)
                _gather_steps(u, origin, step_count, inputs)
                _gather_steps(delta, origin, step_count, deltas)
                _gather_steps(grad_out, origin, step_count, grad_gated)
                if z.size:
                    _gather_steps(z, origin, step_count, gates)
                skip = load(D, (group, channel))
                for t in range(step_count):
                    accumulate(deltas, t, load(bias, (group, channel)))
                    store(steps, t, _compute_step_size(load(deltas, t), use_softplus))
                    store(scaled_inputs, t, load(steps, t) * load(inputs, t))
                    store(outputs, t, skip * load(inputs, t))
                    grad = load(grad_gated, t)
                    if z.size:
                        grad *= load(gates, t) * sigmoid(load(gates, t))
                    store(grad_outputs, t, grad)
                    store(grad_scaled_inputs, t, zeros())
                    store(grad_steps, t, zeros())

                for n in range(state_size):
                    rate = load(A, (group, n, channel))
                    log2_rate = rate * LOG2_E
                    for t in range(step_count):
                        store(decays, t, exp2(load(steps, t) * log2_rate))
                    state = load(checkpoints, (group, sample, chunk, n, channel))
                    for t in range(step_count):
                        index = _make_unsigned_index(sample, start + t, group, n)
                        store(decayed_states, t, load(decays, t) * state)
                        state = load(decayed_states, t) + load(scaled_inputs, t) * B[index]
                        if z.size:
                            accumulate(outputs, t, state * C[index])
                        accumulate(grad_C_lanes, (n, t), state * load(grad_outputs, t))
                    grad_state = load(grad_carried_state, (n, channel % BLOCK_CHANNELS))
                    grad_rate = zeros()
                    for t in range(step_count - 1, -1, -1):
                        index = _make_unsigned_index(sample, start + t, group, n)
                        grad_state += load(grad_outputs, t) * C[index]
                        accumulate(grad_B_lanes, (n, t), grad_state * load(scaled_inputs, t))
                        accumulate(grad_scaled_inputs, t, grad_state * B[index])
                        grad_exponent = grad_state * load(decayed_states, t)
                        accumulate(grad_steps, t, grad_exponent * rate)
                        grad_rate += grad_exponent * load(steps, t)
                        grad_state *= load(decays, t)
                    store(grad_carried_state, (n, channel % BLOCK_CHANNELS), grad_state)
                    accumulate(grad_A, (group, sample, n, channel), grad_rate)

                for t in range(step_count):
                    position = (group, sample, start + t, channel)
                    grad_step = load(grad_steps, t) + load(grad_scaled_inputs, t) * load(inputs, t)
                    if use_softplus:
                        grad_step *= sigmoid(load(deltas, t))
                    store(grad_delta, position, grad_step)
                    store(
                        grad_u,
                        position,
                        load(grad_scaled_inputs, t) * load(steps, t) + load(grad_outputs, t) * skip,
                    )
                    accumulate(grad_bias, (group, sample, channel), grad_step)
                    accumulate(grad_D, (group, sample, channel), load(grad_outputs, t) * load(inputs, t))
                    if z.size:
                        gate_derivative = silu_derivative(load(gates, t))
                        store(grad_z, position, load(grad_gated, t) * load(outputs, t) * gate_derivative)

            for n in range(state_size):
                for t in range(step_count):
                    grad_B[block, group, sample, start + t, n] = sum_lanes(load(grad_B_lanes, (n, t)))
                    grad_C[block, group, sample, start + t, n] = sum_lanes(load(grad_C_lanes, (n, t)))
                    store(grad_B_lanes, (n, t), zeros())
                    store(grad_C_lanes, (n, t), zeros())
