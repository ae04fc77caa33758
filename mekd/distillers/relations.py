"""The KL divergence between the similarity matrices of two networks, computed in chunks to bound memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mekd.distillers.base import MASKED_SCORE
from mekd.layers import permute_to_nhwc

# Similarity scores in one chunk. A CPU is fastest when they fit in its cache, and a GPU needs larger chunks.
CPU_CHUNK_SIZE = 2**19
GPU_CHUNK_SIZE = 2**25


class PairedEmbeddings(NamedTuple):
    """Student and teacher embeddings of the same L positions.

    Attributes:
        student: (L, student_channels).
        teacher: (L, teacher_channels).
        weights: Loss weights (L,). A weight of 0 excludes a position.
    """

    student: Tensor
    teacher: Tensor
    weights: Tensor


def convert_to_unit_tokens(features: Tensor) -> Tensor:
    """Convert features (N, C, h, w) to float32 unit vectors (N, h·w, C)."""
    return F.normalize(permute_to_nhwc(features).flatten(1, 2).float(), dim=-1, eps=1e-6)


def split_by_image(
    student_tokens: Tensor, teacher_tokens: Tensor, valid_fraction: Tensor
) -> list[PairedEmbeddings]:
    """Split the tokens of a batch into the embeddings of each image.

    Args:
        student_tokens: (N, h·w, student_channels).
        teacher_tokens: (N, h·w, teacher_channels).
        valid_fraction: The labeled fraction of each position (N, 1, h, w), which becomes its weight.
    """
    weights = valid_fraction.flatten(1)
    images = zip(student_tokens.unbind(), teacher_tokens.unbind(), weights.unbind(), strict=True)
    return [PairedEmbeddings(*image) for image in images]


def compute_relation_loss(
    pairs: Sequence[tuple[PairedEmbeddings, PairedEmbeddings]], temperature: float
) -> Tensor:
    """Compute the weighted mean of KL(teacher ‖ student) over all queries.

    The distribution of a query is the softmax of its dot products with the keys of nonzero weight.

    Args:
        pairs: Pairs of queries and keys.
        temperature: Temperature of the softmax.
    """
    divergence_sums = []
    weight_sums = []
    for queries, keys in pairs:
        key_mask = keys.weights > 0
        query_weights = queries.weights * key_mask.any()
        divergence_sum, _, _ = _compute_chunked_divergence(
            queries.student,
            keys.student,
            queries.teacher.detach(),
            keys.teacher.detach(),
            query_weights,
            MASKED_SCORE * ~key_mask,
            temperature,
            keys.student.requires_grad,
        )
        divergence_sums.append(divergence_sum)
        weight_sums.append(query_weights.sum())
    return torch.stack(divergence_sums).sum() / torch.stack(weight_sums).sum().clamp(min=1e-12)


@torch.library.custom_op("mekd::chunked_kl_divergence", mutates_args=())
def _compute_chunked_divergence(
    queries: Tensor,
    keys: Tensor,
    teacher_queries: Tensor,
    teacher_keys: Tensor,
    query_weights: Tensor,
    key_biases: Tensor,
    temperature: float,
    needs_key_gradients: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weighted sum and its gradients for the queries and keys, so that no similarity is saved.

    The gradient with respect to the student's scores is p_student − p_teacher. This is an operator, so that
    the compiler neither unrolls the chunks nor keeps them for the backward pass.
    """
    total, query_gradients, key_gradients = _allocate_outputs(queries, keys)
    key_biases = key_biases.to(queries.dtype)
    scale = 1 / temperature
    chunk_size = CPU_CHUNK_SIZE if queries.is_cpu else GPU_CHUNK_SIZE
    rows_per_chunk = max(1, chunk_size // len(keys))
    for start in range(0, len(queries), rows_per_chunk):
        rows = slice(start, start + rows_per_chunk)
        student_scores = torch.addmm(key_biases, queries[rows], keys.mT, alpha=scale)
        teacher_scores = torch.addmm(key_biases, teacher_queries[rows], teacher_keys.mT, alpha=scale)
        teacher_probabilities = teacher_scores.softmax(dim=1)
        log_ratios = teacher_scores.log_softmax(dim=1).sub_(student_scores.log_softmax(dim=1))
        total += log_ratios.mul_(teacher_probabilities).sum(dim=1) @ query_weights[rows]
        score_gradients = student_scores.softmax(dim=1).sub_(teacher_probabilities)
        score_gradients.mul_(scale * query_weights[rows, None])
        query_gradients[rows] = score_gradients @ keys
        if needs_key_gradients:
            key_gradients.addmm_(score_gradients.mT, queries[rows])
    return total, query_gradients, key_gradients


@_compute_chunked_divergence.register_fake
def _allocate_outputs(queries: Tensor, keys: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return queries.new_zeros(()), queries.new_empty(queries.shape), keys.new_zeros(keys.shape)


def _save_gradients(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


def _scale_gradients(ctx: Any, grad_output: Tensor, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    query_gradients, key_gradients = ctx.saved_tensors
    key_gradients = grad_output * key_gradients if ctx.needs_input_grad[1] else None
    return grad_output * query_gradients, key_gradients, *[None] * 6


_compute_chunked_divergence.register_autograd(_scale_gradients, setup_context=_save_gradients)
