import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from mekd.experts.prototypes import PrototypeMemory, compute_class_sums
from uavseg.structures import IGNORE_INDEX


def gather_labeled_pixels(features, targets):
    """Return the class of each labeled pixel, and the stride-16 feature vector at its position."""
    upsampled = features.detach().repeat_interleave(16, 2).repeat_interleave(16, 3).permute(0, 2, 3, 1)
    valid_mask = targets.labels != IGNORE_INDEX
    return targets.labels[valid_mask].long().numpy(), upsampled[valid_mask].double().numpy()


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_prototypes_track_class_means(targets):
    initial_features, batch_features = torch.randn(2, 2, 5, 2, 4)
    labels, initial_vectors = gather_labeled_pixels(initial_features, targets)
    _, batch_vectors = gather_labeled_pixels(batch_features, targets)
    pixel_counts = np.bincount(labels)
    memory = PrototypeMemory(4, 5, momentum=0.9, min_pixels=pixel_counts.min(), temperature=0.2)
    memory.initialize_prototypes(*compute_class_sums(initial_features, targets))
    memory.update_prototypes(batch_features, targets)
    for class_index in range(3):
        update_rate = 0.1 if pixel_counts[class_index] > pixel_counts.min() else 0
        initial_mean = initial_vectors[labels == class_index].mean(axis=0)
        batch_mean = batch_vectors[labels == class_index].mean(axis=0)
        expected = (1 - update_rate) * initial_mean + update_rate * batch_mean
        np.testing.assert_allclose(memory.prototypes[class_index], expected, atol=1e-5)
    assert memory.seen.tolist() == [True, True, True, False]


def test_prototype_loss_excludes_unseen_classes(targets):
    features = torch.randn(2, 5, 2, 4)
    memory = PrototypeMemory(4, 5, momentum=0.9, min_pixels=0, temperature=0.2)
    assert memory.compute_loss(features, targets) == 0
    memory.update_prototypes(features, targets)
    labels, vectors = gather_labeled_pixels(features, targets)
    prototypes = np.array([vectors[labels == class_index].mean(axis=0) for class_index in range(3)])
    logits = normalize_rows(vectors) @ normalize_rows(prototypes).T / 0.2
    negative_log_likelihood = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    expected = np.average(negative_log_likelihood, weights=targets.class_weights.numpy()[labels])
    assert memory.compute_loss(features, targets).item() == pytest.approx(expected, rel=1e-4)
