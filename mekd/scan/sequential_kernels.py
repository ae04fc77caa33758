"""GPU kernels that compute the selective scan one time step after another.

A program is one warp. It keeps the (BLOCK, STATE) states of one sample's `BLOCK` channels in registers, so no
warp waits for another. It reads and writes a segment of `STEPS` time steps at a time, as (BLOCK, STEPS)
tiles, and applies the softplus, the skip connection and the gate to those. Padding has a step size of zero,
which leaves the state unchanged.

The forward pass saves the state at the start of each chunk. From it, the backward pass first recomputes
the state at the start of each segment, and then the states within a segment.

All tensors are contiguous, with the shapes of `ScanInputs` and `ScanOutputs`. `z`, `grad_z` and the forward
pass's `checkpoints` may be None.
"""

# Triton reads annotations as argument types, so only compile-time constants have them.
# By its convention, those have uppercase names. B and C are the symbols of the scan.
# Triton cannot unpack a tuple into another.
# ruff: noqa: ANN001, ANN201, ANN202, N803, N806, RUF005
# mypy: allow-untyped-defs, allow-incomplete-defs, disable-error-code="assignment"

import triton
import triton.language as tl

from mekd.scan.triton_functions import compute_step_size, load_float32

LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)


@triton.jit
def _locate_program(batch, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    """Return this program's group, its sample among those of all groups, and its channels."""
    block_count: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    sample = tl.program_id(0) // block_count
    return sample // batch, sample.to(tl.int64), tl.program_id(0) % block_count * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _mask_indices(indices, SIZE: tl.constexpr):
    """Return which indices are below `SIZE`, as a constant if whole tiles cover it."""
    is_covered: tl.constexpr = SIZE // indices.shape[0] * indices.shape[0] == SIZE
    return tl.full(indices.shape, True, tl.int1) if is_covered else indices < SIZE


@triton.jit
def _index_segment(sample, start, length, columns, WIDTH: tl.constexpr, STEPS: tl.constexpr):
    """Return the offsets and the mask of a (columns, STEPS) tile of a (samples, length, WIDTH) tensor."""
    t = tl.arange(0, STEPS)[None, :]
    offsets = (sample * length + start) * WIDTH + (t * WIDTH + columns[:, None])
    return offsets, _mask_indices(columns, WIDTH)[:, None] & (start + t < length)


@triton.jit
def _split_steps(tile):
    """Return the columns of a tile as a tuple."""
    if tile.shape[1] == 2:
        columns = tl.split(tile)
    else:
        even, odd = tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // 2, 2)))
        even_columns = _split_steps(even)
        odd_columns = _split_steps(odd)
        columns = ()
        for i in tl.static_range(tile.shape[1] // 2):
            columns = columns + (even_columns[i], odd_columns[i])
    return columns


@triton.jit
def _set_step(tile, index, column):
    return tl.where(tl.arange(0, tile.shape[1])[None, :] == index, column[:, None], tile)


@triton.jit
def _load_projections(pointer, sample, start, length, n, STATE_SIZE: tl.constexpr, STEPS: tl.constexpr):
    """Return the rows of `B` or `C` in a segment, as a tuple of (1, STATE) tiles."""
    pointers = pointer + (sample * length + start) * STATE_SIZE + n
    rows = ()
    for i in tl.static_range(STEPS):
        mask = _mask_indices(n, STATE_SIZE) & (tl.zeros_like(n) + start + i < length)
        rows = rows + (load_float32(pointers + i * STATE_SIZE, mask)[None, :],)
    return rows


@triton.jit(do_not_specialize=["batch", "length"])
def scan_forward(
    u, delta, A, B, C, D, z, bias, out, last_state, checkpoints, batch, length,
    CHANNELS: tl.constexpr, STATE_SIZE: tl.constexpr, SOFTPLUS: tl.constexpr,
    CHUNK: tl.constexpr, STEPS: tl.constexpr, BLOCK: tl.constexpr, STATE: tl.constexpr,
):  # fmt: skip
    """Run the forward pass. The module docstring gives the shapes.

    Args:
        u: The input.
        delta: The step size before bias and softplus.
        A: The decay rates.
        B: The input projection.
        C: The output projection.
        D: The weight of the skip connection.
        z: The gate.
        bias: The bias of `delta`.
        out: Receives the output.
        last_state: Receives the final state.
        checkpoints: Receives the state at the start of each chunk, unless it is None.
        batch: The number of samples in a group.
        length: The number of time steps.
        CHANNELS: The number of channels in a group.
        STATE_SIZE: The size of each channel's state.
        SOFTPLUS: Whether to apply the softplus to the step size.
        CHUNK: The number of time steps between checkpoints, a multiple of `STEPS`.
        STEPS: The number of time steps in a segment, a power of two above 1.
        BLOCK: The number of channels in a tile.
        STATE: `STATE_SIZE`, rounded up to a power of two.
    """
    group, sample, channel = _locate_program(batch, CHANNELS, BLOCK)
    n = tl.arange(0, STATE)
    channel_mask = _mask_indices(channel, CHANNELS)
    state_offsets = channel[:, None] * STATE_SIZE + n[None, :]
    state_mask = channel_mask[:, None] & _mask_indices(n, STATE_SIZE)[None, :]
    rate = load_float32(A + group * CHANNELS * STATE_SIZE + state_offsets, state_mask) * LOG2_E
    skip = load_float32(D + group * CHANNELS + channel, channel_mask)[:, None]
    delta_bias = load_float32(bias + group * CHANNELS + channel, channel_mask)[:, None]
    state = tl.zeros((BLOCK, STATE), tl.float32)
    chunk_count = tl.cdiv(length, CHUNK)
    for chunk in range(chunk_count):
        if checkpoints is not None:
            checkpoint = checkpoints + (sample * chunk_count + chunk) * CHANNELS * STATE_SIZE
            tl.store(checkpoint + state_offsets, state, state_mask)
        for start in range(chunk * CHUNK, tl.minimum((chunk + 1) * CHUNK, length), STEPS):
            offsets, mask = _index_segment(sample, start, length, channel, CHANNELS, STEPS)
            inputs = load_float32(u + offsets, mask)
            step_tile = compute_step_size(load_float32(delta + offsets, mask) + delta_bias, mask, SOFTPLUS)
            if z is not None:
                gates = load_float32(z + offsets, mask)
            B_rows = _load_projections(B, sample, start, length, n, STATE_SIZE, STEPS)
            C_rows = _load_projections(C, sample, start, length, n, STATE_SIZE, STEPS)
            steps = _split_steps(step_tile)
            scaled_inputs = _split_steps(step_tile * inputs)
            outputs = tl.zeros((BLOCK, STEPS), tl.float32)
            for i in tl.static_range(STEPS):
                state = tl.exp2(steps[i][:, None] * rate) * state + scaled_inputs[i][:, None] * B_rows[i]
                outputs = _set_step(outputs, i, tl.sum(state * C_rows[i], 1))
            outputs += skip * inputs
            if z is not None:
                outputs *= gates * tl.sigmoid(gates)
            tl.store(out + offsets, outputs, mask)
    tl.store(last_state + sample * CHANNELS * STATE_SIZE + state_offsets, state, state_mask)


@triton.jit(do_not_specialize=["batch", "length"])
def scan_backward(
    u, delta, A, B, C, D, z, bias, checkpoints, grad_out,
    grad_u, grad_delta, grad_A, grad_B, grad_C, grad_D, grad_z, grad_bias, workspace, batch, length,
    CHANNELS: tl.constexpr, STATE_SIZE: tl.constexpr, SOFTPLUS: tl.constexpr,
    CHUNK: tl.constexpr, STEPS: tl.constexpr, BLOCK: tl.constexpr, STATE: tl.constexpr,
):  # fmt: skip
    """Run the backward pass.

    Args:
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
        grad_A: Receives the gradient of `A`, with a dimension of samples for the caller to sum.
        grad_B: Float32 and zero on entry. Programs add the gradient of `B` to it atomically.
        grad_C: As `grad_B`, for `C`.
        grad_D: As `grad_A`, for `D`.
        grad_z: Receives the gradient of `z`, unless `z` is None.
        grad_bias: As `grad_A`, for `bias`.
        workspace: Float32 scratch memory, (groups, batch, CHUNK / STEPS, channels, state).
        batch: The number of samples in a group.
        length: The number of time steps.
        CHANNELS: The number of channels in a group.
        STATE_SIZE: The size of each channel's state.
        SOFTPLUS: Whether to apply the softplus to the step size.
        CHUNK: The number of time steps between checkpoints, a multiple of `STEPS`.
        STEPS: The number of time steps in a segment, a power of two above 1.
        BLOCK: The number of channels in a tile.
        STATE: `STATE_SIZE`, rounded up to a power of two.
    """
    group, sample, channel = _locate_program(batch, CHANNELS, BLOCK)
    n = tl.arange(0, STATE)
    channel_mask = _mask_indices(channel, CHANNELS)
    state_offsets = channel[:, None] * STATE_SIZE + n[None, :]
    state_mask = channel_mask[:, None] & _mask_indices(n, STATE_SIZE)[None, :]
    rate = load_float32(A + group * CHANNELS * STATE_SIZE + state_offsets, state_mask) * LOG2_E
    skip = load_float32(D + group * CHANNELS + channel, channel_mask)[:, None]
    delta_bias = load_float32(bias + group * CHANNELS + channel, channel_mask)[:, None]
    segment_states = workspace + sample * (CHUNK // STEPS) * CHANNELS * STATE_SIZE + state_offsets
    grad_state = tl.zeros((BLOCK, STATE), tl.float32)
    grad_rate = tl.zeros((BLOCK, STATE), tl.float32)
    grad_skip = tl.zeros((BLOCK, STEPS), tl.float32)
    grad_delta_bias = tl.zeros((BLOCK, STEPS), tl.float32)
    chunk_count = tl.cdiv(length, CHUNK)
    for chunk_iteration in range(chunk_count):
        chunk = chunk_count - 1 - chunk_iteration
        segment_count = tl.cdiv(tl.minimum(CHUNK, length - chunk * CHUNK), STEPS)
        checkpoint = checkpoints + (sample * chunk_count + chunk) * CHANNELS * STATE_SIZE
        state = load_float32(checkpoint + state_offsets, state_mask)
        # A thread may read elements of the workspace that another wrote.
        tl.debug_barrier()
        tl.store(segment_states, state, state_mask)
        for segment in range(segment_count - 1):
            start = chunk * CHUNK + segment * STEPS
            offsets, mask = _index_segment(sample, start, length, channel, CHANNELS, STEPS)
            inputs = load_float32(u + offsets, mask)
            step_tile = compute_step_size(load_float32(delta + offsets, mask) + delta_bias, mask, SOFTPLUS)
            B_rows = _load_projections(B, sample, start, length, n, STATE_SIZE, STEPS)
            steps = _split_steps(step_tile)
            scaled_inputs = _split_steps(step_tile * inputs)
            for i in tl.static_range(STEPS):
                state = tl.exp2(steps[i][:, None] * rate) * state + scaled_inputs[i][:, None] * B_rows[i]
            tl.store(segment_states + (segment + 1) * CHANNELS * STATE_SIZE, state, state_mask)
        tl.debug_barrier()

        for segment_iteration in range(segment_count):
            segment = segment_count - 1 - segment_iteration
            start = chunk * CHUNK + segment * STEPS
            offsets, mask = _index_segment(sample, start, length, channel, CHANNELS, STEPS)
            state = load_float32(segment_states + segment * CHANNELS * STATE_SIZE, state_mask)
            inputs = load_float32(u + offsets, mask)
            biased_delta = load_float32(delta + offsets, mask) + delta_bias
            grad_output_tile = load_float32(grad_out + offsets, mask)
            if z is not None:
                gates = load_float32(z + offsets, mask)
                gate_sigmoid = tl.sigmoid(gates)
                gate_factor = grad_output_tile * gate_sigmoid * (1.0 + gates * (1.0 - gate_sigmoid))
                grad_output_tile *= gates * gate_sigmoid
            B_rows = _load_projections(B, sample, start, length, n, STATE_SIZE, STEPS)
            C_rows = _load_projections(C, sample, start, length, n, STATE_SIZE, STEPS)
            step_tile = compute_step_size(biased_delta, mask, SOFTPLUS)
            steps = _split_steps(step_tile)
            scaled_inputs = _split_steps(step_tile * inputs)
            grad_outputs = _split_steps(grad_output_tile)
            B_offsets, B_mask = _index_segment(sample, start, length, n, STATE_SIZE, STEPS)

            decays = ()
            decayed_states = ()
            outputs = tl.zeros((BLOCK, STEPS), tl.float32)
            grad_C_tile = tl.zeros((STATE, STEPS), tl.float32)
            for i in tl.static_range(STEPS):
                decays = decays + (tl.exp2(steps[i][:, None] * rate),)
                decayed_states = decayed_states + (decays[i] * state,)
                state = decayed_states[i] + scaled_inputs[i][:, None] * B_rows[i]
                grad_C_tile = _set_step(grad_C_tile, i, tl.sum(state * grad_outputs[i][:, None], 0))
                if z is not None:
                    outputs = _set_step(outputs, i, tl.sum(state * C_rows[i], 1))
            tl.atomic_add(grad_C + B_offsets, grad_C_tile, B_mask, sem="relaxed")
            if z is not None:
                tl.store(grad_z + offsets, gate_factor * (outputs + skip * inputs), mask)

            grad_B_tile = tl.zeros((STATE, STEPS), tl.float32)
            grad_scaled_inputs = tl.zeros((BLOCK, STEPS), tl.float32)
            grad_steps = tl.zeros((BLOCK, STEPS), tl.float32)
            for i in tl.static_range(STEPS - 1, -1, -1):
                grad_state += grad_outputs[i][:, None] * C_rows[i]
                grad_B_tile = _set_step(grad_B_tile, i, tl.sum(grad_state * scaled_inputs[i][:, None], 0))
                grad_scaled_inputs = _set_step(grad_scaled_inputs, i, tl.sum(grad_state * B_rows[i], 1))
                grad_exponents = grad_state * decayed_states[i]
                grad_steps = _set_step(grad_steps, i, tl.sum(grad_exponents * rate, 1))
                grad_rate += grad_exponents * steps[i][:, None]
                grad_state *= decays[i]
            tl.atomic_add(grad_B + B_offsets, grad_B_tile, B_mask, sem="relaxed")
            grad_steps = grad_steps * LN_2 + grad_scaled_inputs * inputs
            if SOFTPLUS:
                grad_steps *= tl.sigmoid(biased_delta)
            tl.store(grad_delta + offsets, grad_steps, mask)
            tl.store(grad_u + offsets, grad_scaled_inputs * step_tile + grad_output_tile * skip, mask)
            grad_skip += grad_output_tile * inputs
            grad_delta_bias += grad_steps
    tl.store(grad_A + sample * CHANNELS * STATE_SIZE + state_offsets, grad_rate, state_mask)
    tl.store(grad_D + sample * CHANNELS + channel, tl.sum(grad_skip, 1), channel_mask)
    tl.store(grad_bias + sample * CHANNELS + channel, tl.sum(grad_delta_bias, 1), channel_mask)
