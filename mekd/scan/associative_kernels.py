"""GPU kernels that compute the selective scan as an associative scan over time.

A program is one sample, one group and `BLOCK` of the group's channels. It iterates over time in chunks, and
scans each as a (CHUNK, BLOCK, STATE) tile in registers. The forward pass saves the state at the start of each
chunk, and the backward pass recomputes the chunk from it. Padding has a step size of zero, which leaves the
state unchanged.

All tensors are contiguous, and `z`, `grad_z` and the forward pass's `checkpoints` may be None:
    u, delta, z, out: (batch, length, channels)
    A: (channels, state_size)
    B, C: (batch, length, groups, state_size)
    D, bias: (channels)
    checkpoints: (batch, chunks, channels, state_size)
    last_state: (batch, channels, state_size)
"""

# Triton reads annotations as argument types, so only compile-time constants have them.
# By its convention, those have uppercase names. B and C are the symbols of the scan.
# ruff: noqa: ANN001, ANN201, ANN202, N803, N806
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from mekd.scan.triton_functions import compute_step_size, load_float32


@triton.jit
def _locate_program(channels, groups, BLOCK: tl.constexpr):
    """Return this program's sample, group and channels, and which of those channels exist."""
    group_channels = channels // groups
    block_count = tl.cdiv(group_channels, BLOCK)
    program = tl.program_id(0)
    group = program // block_count % groups
    lane = program % block_count * BLOCK + tl.arange(0, BLOCK)
    return (
        (program // (block_count * groups)).to(tl.int64),
        group,
        group * group_channels + lane,
        lane < group_channels,
    )


@triton.jit
def _index_tile(rows, row_mask, row_size, columns, column_mask):
    """Return the offsets and the mask of a tile of a row-major matrix."""
    return rows[:, None] * row_size + columns[None, :], row_mask[:, None] & column_mask[None, :]


@triton.jit
def _compute_decays(step, rate):
    return tl.exp2(step[:, :, None] * (rate * 1.4426950408889634)[None, :, :])


@triton.jit
def _compose_affine(first_decay, first_update, decay, update):
    """Compose two maps of the form h → decay h + update."""
    return first_decay * decay, first_update * decay + update


@triton.jit
def _compose_affine_split(first_decay, first_decayed, first_update, decay, decayed, update):
    """Compose two maps h → decay h + decayed + update, keeping the newest update separate.

    Subtracting it from the state afterwards would cancel every digit when steps are large.
    """
    return first_decay * decay, (first_decayed + first_update) * decay + decayed, update


@triton.jit
def _select_row(tile, index, CHUNK: tl.constexpr):
    return tl.sum(tl.where(tl.arange(0, CHUNK)[:, None, None] == index, tile, 0.0), 0)


@triton.jit
def scan_forward(
    u, delta, A, B, C, D, z, bias, out, last_state, checkpoints,
    length, channels, groups, state_size,
    SOFTPLUS: tl.constexpr, CHUNK: tl.constexpr, BLOCK: tl.constexpr, STATE: tl.constexpr,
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
        length: The number of time steps.
        channels: The number of channels in all groups.
        groups: The number of groups.
        state_size: The size of each channel's state.
        SOFTPLUS: Whether to apply the softplus to the step size.
        CHUNK: The number of time steps in a tile.
        BLOCK: The number of channels in a tile.
        STATE: `state_size`, rounded up to a power of two.
    """
    sample, group, channel, channel_mask = _locate_program(channels, groups, BLOCK)
    n = tl.arange(0, STATE)
    state_offsets, state_mask = _index_tile(channel, channel_mask, state_size, n, n < state_size)
    rate = load_float32(A + state_offsets, state_mask)
    skip = load_float32(D + channel, channel_mask)[None, :]
    delta_bias = load_float32(bias + channel, channel_mask)[None, :]
    state = tl.zeros((BLOCK, STATE), tl.float32)
    chunk_count = tl.cdiv(length, CHUNK)
    for chunk in range(chunk_count):
        t = chunk * CHUNK + tl.arange(0, CHUNK)
        u_offsets, u_mask = _index_tile(sample * length + t, t < length, channels, channel, channel_mask)
        B_offsets, B_mask = _index_tile(
            sample * length + t, t < length, groups * state_size, group * state_size + n, n < state_size
        )
        if checkpoints is not None:
            tl.store(
                checkpoints + (sample * chunk_count + chunk) * channels * state_size + state_offsets,
                state,
                state_mask,
            )

        inputs = load_float32(u + u_offsets, u_mask)
        step = compute_step_size(load_float32(delta + u_offsets, u_mask) + delta_bias, u_mask, SOFTPLUS)
        updates = (step * inputs)[:, :, None] * load_float32(B + B_offsets, B_mask)[:, None, :]
        decays, states = tl.associative_scan((_compute_decays(step, rate), updates), 0, _compose_affine)
        states += decays * state[None, :, :]
        state = _select_row(states, CHUNK - 1, CHUNK)

        outputs = tl.sum(states * load_float32(C + B_offsets, B_mask)[:, None, :], 2) + skip * inputs
        if z is not None:
            gates = load_float32(z + u_offsets, u_mask)
            outputs *= gates * tl.sigmoid(gates)
        tl.store(out + u_offsets, outputs, u_mask)
    tl.store(last_state + sample * channels * state_size + state_offsets, state, state_mask)


@triton.jit
def scan_backward(
    u, delta, A, B, C, D, z, bias, checkpoints, grad_out,
    grad_u, grad_delta, grad_A, grad_B, grad_C, grad_D, grad_z, grad_bias,
    length, channels, groups, state_size,
    SOFTPLUS: tl.constexpr, CHUNK: tl.constexpr, BLOCK: tl.constexpr, STATE: tl.constexpr,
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
        grad_A: Receives the gradient of `A`, with a leading dimension of samples for the caller to sum.
        grad_B: Float32 and zero on entry. Programs add the gradient of `B` to it atomically.
        grad_C: As `grad_B`, for `C`.
        grad_D: As `grad_A`, for `D`.
        grad_z: Receives the gradient of `z`, unless `z` is None.
        grad_bias: As `grad_A`, for `bias`.
        length: The number of time steps.
        channels: The number of channels in all groups.
        groups: The number of groups.
        state_size: The size of each channel's state.
        SOFTPLUS: Whether to apply the softplus to the step size.
        CHUNK: The number of time steps in a tile.
        BLOCK: The number of channels in a tile.
        STATE: `state_size`, rounded up to a power of two.
    """
    sample, group, channel, channel_mask = _locate_program(channels, groups, BLOCK)
    n = tl.arange(0, STATE)
    state_offsets, state_mask = _index_tile(channel, channel_mask, state_size, n, n < state_size)
    rate = load_float32(A + state_offsets, state_mask)
    skip = load_float32(D + channel, channel_mask)[None, :]
    delta_bias = load_float32(bias + channel, channel_mask)[None, :]
    grad_state = tl.zeros((BLOCK, STATE), tl.float32)
    grad_rate = tl.zeros((BLOCK, STATE), tl.float32)
    grad_skip = tl.zeros((BLOCK,), tl.float32)
    grad_delta_bias = tl.zeros((BLOCK,), tl.float32)
    chunk_count = tl.cdiv(length, CHUNK)
    for iteration in range(chunk_count):
        chunk = chunk_count - 1 - iteration
        t = chunk * CHUNK + tl.arange(0, CHUNK)
        u_offsets, u_mask = _index_tile(sample * length + t, t < length, channels, channel, channel_mask)
        B_offsets, B_mask = _index_tile(
            sample * length + t, t < length, groups * state_size, group * state_size + n, n < state_size
        )

        inputs = load_float32(u + u_offsets, u_mask)
        biased_delta = load_float32(delta + u_offsets, u_mask) + delta_bias
        step = compute_step_size(biased_delta, u_mask, SOFTPLUS)
        B_tile = load_float32(B + B_offsets, B_mask)[:, None, :]
        C_tile = load_float32(C + B_offsets, B_mask)[:, None, :]
        updates = (step * inputs)[:, :, None] * B_tile
        affine_maps = (_compute_decays(step, rate), tl.zeros_like(updates), updates)
        decays, decayed, _ = tl.associative_scan(affine_maps, 0, _compose_affine_split)
        state = load_float32(
            checkpoints + (sample * chunk_count + chunk) * channels * state_size + state_offsets, state_mask
        )
        decayed += decays * state[None, :, :]
        states = decayed + updates

        grad_outputs = load_float32(grad_out + u_offsets, u_mask)
        if z is not None:
            gates = load_float32(z + u_offsets, u_mask)
            gate_sigmoid = tl.sigmoid(gates)
            outputs = tl.sum(states * C_tile, 2) + skip * inputs
            tl.store(
                grad_z + u_offsets,
                grad_outputs * outputs * gate_sigmoid * (1.0 + gates * (1.0 - gate_sigmoid)),
                u_mask,
            )
            grad_outputs *= gates * gate_sigmoid
        tl.atomic_add(grad_C + B_offsets, tl.sum(states * grad_outputs[:, :, None], 1), B_mask, sem="relaxed")

        next_mask = u_mask & (t + 1 < length)[:, None]
        next_step = compute_step_size(
            load_float32(delta + u_offsets + channels, next_mask) + delta_bias, next_mask, SOFTPLUS
        )
        reverse_maps = (_compute_decays(next_step, rate), grad_outputs[:, :, None] * C_tile)
        decays, grad_states = tl.associative_scan(reverse_maps, 0, _compose_affine, reverse=True)
        grad_states += decays * grad_state[None, :, :]
        grad_state = _select_row(grad_states, 0, CHUNK)

        grad_B_tile = tl.sum(grad_states * (step * inputs)[:, :, None], 1)
        tl.atomic_add(grad_B + B_offsets, grad_B_tile, B_mask, sem="relaxed")
        grad_scaled_inputs = tl.sum(grad_states * B_tile, 2)
        grad_exponents = grad_states * decayed
        grad_step = tl.sum(grad_exponents * rate[None, :, :], 2) + grad_scaled_inputs * inputs
        if SOFTPLUS:
            grad_step *= tl.sigmoid(biased_delta)
        tl.store(grad_delta + u_offsets, grad_step, u_mask)
        tl.store(grad_u + u_offsets, grad_scaled_inputs * step + grad_outputs * skip, u_mask)
        grad_rate += tl.sum(grad_exponents * step[:, :, None], 0)
        grad_skip += tl.sum(grad_outputs * inputs, 0)
        grad_delta_bias += tl.sum(grad_step, 0)
    tl.store(grad_A + sample * channels * state_size + state_offsets, grad_rate, state_mask)
    tl.store(grad_D + sample * channels + channel, grad_skip, channel_mask)
    tl.store(grad_bias + sample * channels + channel, grad_delta_bias, channel_mask)
