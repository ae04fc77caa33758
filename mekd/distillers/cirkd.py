"""CIRKD: distillation of the relations between pixels of different images, in the batch and in a memory bank.

Yang et al., "Cross-image relational knowledge distillation for semantic segmentation", 2022.
"""

from itertools import batched, product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mekd.distillers.base import DistillationInputs, Distiller, FeatureDimensions, WeightedLosses
from mekd.distillers.logits import compute_pixel_wise_loss
from mekd.distillers.relations import (
    PairedEmbeddings,
    compute_relation_loss,
    convert_to_unit_tokens,
    split_by_image,
)
from mekd.layers import build_conv_bn_relu, resize_tensor


class ClassQueues(nn.Module):
    """A ring buffer of teacher embeddings for each class. No method synchronizes the GPU with the host.

    Args:
        num_classes: Number of classes K.
        capacity: Number of embeddings in each buffer.
        channels: Channels C of the embeddings.

    Attributes:
        entries: (K, capacity + 1, C). The last slot receives masked embeddings, which keeps shapes static.
        written: Total number of embeddings enqueued for each class (K,).
    """

    entries: Tensor
    written: Tensor

    def __init__(self, num_classes: int, capacity: int, channels: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.register_buffer("entries", torch.zeros(num_classes, capacity + 1, channels))
        self.register_buffer("written", torch.zeros(num_classes, dtype=torch.int64))

    def enqueue_embeddings(self, embeddings: Tensor, mask: Tensor) -> None:
        """Append embeddings to the buffer of each class, overwriting the oldest.

        Args:
            embeddings: (K, M, C).
            mask: Boolean mask (K, M) of the embeddings to append.
        """
        offsets = mask.cumsum(dim=1) - 1
        counts = mask.sum(dim=1)
        mask = mask & (offsets >= counts[:, None] - self.capacity)
        slots = ((self.written[:, None] + offsets) % self.capacity).where(mask, self.capacity)
        self.entries.scatter_(1, slots[..., None].expand_as(embeddings), embeddings * mask[..., None])
        self.written.add_(counts)

    def sample_embeddings(self, total_count: int) -> PairedEmbeddings:
        """Sample about ``total_count`` embeddings without replacement, equally many from each class.

        Both networks are compared with the same embeddings. Empty slots have weight 0.
        """
        count_per_class = min(total_count // len(self.entries) + 1, self.capacity)
        is_empty = torch.arange(self.capacity, device=self.written.device) >= self.written[:, None]
        random_scores = torch.rand(self.capacity, device=is_empty.device) - is_empty.float()
        slots = random_scores.topk(count_per_class, dim=1).indices
        embeddings = self.entries.take_along_dim(slots[..., None], dim=1).flatten(0, 1)
        return PairedEmbeddings(embeddings, embeddings, ~is_empty.gather(1, slots).flatten())


class CIRKD(Distiller):
    """Distills logits, and three kinds of relations between the inputs of the classifiers.

    Args:
        dimensions: The class count and the feature channels of both networks.
        logit_weight: Weight of the pixel-wise logit loss.
        batch_weight: Weight of the pixel-to-pixel relations within the batch.
        pixel_weight: Weight of the relations to the pixel memory.
        region_weight: Weight of the relations to the region memory.
        temperature: Softmax temperature of the logit loss.
        similarity_temperature: Temperature of the softmax over cosine similarities.
        stride: The stride to which the features are pooled.
        group: Images are paired within groups of this size.
        positions: Maximum number of positions of a batch that are compared with the memory.
        pixel_queue: Capacity of the pixel memory for each class.
        pixels_written: Number of pixels enqueued for each image and class.
        pixels_drawn: Number of pixels sampled from the memory, over all classes.
        region_queue: Capacity of the region memory for each class.
        regions_drawn: Number of regions sampled from the memory, over all classes.
    """

    reads_features = True

    def __init__(
        self,
        dimensions: FeatureDimensions,
        *,
        logit_weight: float,
        batch_weight: float,
        pixel_weight: float,
        region_weight: float,
        temperature: float,
        similarity_temperature: float,
        stride: int,
        group: int,
        positions: int,
        pixel_queue: int,
        pixels_written: int,
        pixels_drawn: int,
        region_queue: int,
        regions_drawn: int,
    ) -> None:
        super().__init__()
        self.loss_weights = {
            "kd": logit_weight,
            "batch": batch_weight,
            "pixel": pixel_weight,
            "region": region_weight,
        }
        self.temperature = temperature
        self.similarity_temperature = similarity_temperature
        self.stride = stride
        self.group_size = group
        self.max_anchor_count = positions
        self.pixel_enqueue_count = pixels_written
        self.pixel_sample_count = pixels_drawn
        self.region_sample_count = regions_drawn

        student_channels = dimensions.student_channels or 0
        teacher_channels = dimensions.teacher_channels or 0
        self.head = nn.Sequential(
            build_conv_bn_relu(student_channels, teacher_channels),
            nn.Conv2d(teacher_channels, teacher_channels, 1, bias=False),
        )
        self.pixels = ClassQueues(dimensions.num_classes, pixel_queue, teacher_channels)
        self.regions = ClassQueues(dimensions.num_classes, region_queue, teacher_channels)

    def forward(self, inputs: DistillationInputs) -> WeightedLosses:
        """Update the memory, and compute the ``kd``, ``batch``, ``pixel`` and ``region`` losses."""
        targets = inputs.targets
        size = inputs.get_feature_size(self.stride)
        student_features = resize_tensor(inputs.student.features[0], size).float()
        teacher_tokens = convert_to_unit_tokens(resize_tensor(inputs.teacher.features[0].detach(), size))
        valid_fraction = resize_tensor(targets.valid_fraction, size)

        images = split_by_image(convert_to_unit_tokens(student_features), teacher_tokens, valid_fraction)
        groups = batched(images, self.group_size, strict=False)
        image_pairs = [pair for group in groups for pair in product(group, group)]

        centers = slice(self.stride // 2, None, self.stride)
        self._update_memory(teacher_tokens, targets.labels[:, centers, centers].flatten(1))
        projected_tokens = convert_to_unit_tokens(self.head(student_features))
        anchors = self._sample_anchors(projected_tokens, teacher_tokens, valid_fraction)
        pairs_by_name = {
            "batch": image_pairs,
            "pixel": [(anchors, self.pixels.sample_embeddings(self.pixel_sample_count))],
            "region": [(anchors, self.regions.sample_embeddings(self.region_sample_count))],
        }
        losses = {
            name: compute_relation_loss(pairs, self.similarity_temperature)
            for name, pairs in pairs_by_name.items()
        }
        losses["kd"] = compute_pixel_wise_loss(*inputs.logits, targets.valid_fraction, self.temperature)
        return {name: (losses[name], weight) for name, weight in self.loss_weights.items()}

    def _update_memory(self, teacher_tokens: Tensor, labels: Tensor) -> None:
        """Enqueue random pixels and the mean embedding of each class in each image.

        Args:
            teacher_tokens: Unit vectors (N, L, C).
            labels: Their classes (N, L).
        """
        class_indices = torch.arange(len(self.pixels.entries), device=labels.device)
        class_masks = labels == class_indices[:, None, None]  # (K, N, L)
        random_scores = torch.rand(labels.shape, device=labels.device).where(class_masks, -1)
        top_scores, positions = random_scores.topk(min(self.pixel_enqueue_count, labels.shape[1]), dim=2)
        image_indices = torch.arange(len(labels), device=labels.device)[:, None]
        pixel_embeddings = teacher_tokens[image_indices, positions].flatten(1, 2)
        self.pixels.enqueue_embeddings(pixel_embeddings, top_scores.flatten(1) >= 0)
        region_sums = torch.einsum("knl,nlc->knc", class_masks.float(), teacher_tokens)
        self.regions.enqueue_embeddings(F.normalize(region_sums, dim=-1), class_masks.any(dim=2))

    def _sample_anchors(
        self, student_tokens: Tensor, teacher_tokens: Tensor, valid_fraction: Tensor
    ) -> PairedEmbeddings:
        """Sample positions from the whole batch, preferring labeled ones."""
        weights = valid_fraction.flatten()
        random_scores = torch.rand_like(weights) + (weights > 0)
        indices = random_scores.topk(min(self.max_anchor_count, len(weights))).indices
        return PairedEmbeddings(
            student_tokens.flatten(0, 1)[indices], teacher_tokens.flatten(0, 1)[indices], weights[indices]
        )
