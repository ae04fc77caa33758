import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from scipy.stats import entropy

from mekd.priors import Priors, compute_boundary_band, compute_complexity, normalize_by_quantile
from mekd.targets import Targets, compute_class_weights
from tests.datasets import open_layout
from uavseg.data.small_objects import compute_area_threshold, compute_small_object_mask, count_component_areas
from uavseg.structures import IGNORE_INDEX


def compute_sobel_band(labels):
    """Implement Eq. 18 literally: Sobel on the mask of each class, then a 5×5 dilation."""
    edges = np.zeros(labels.shape, bool)
    for class_index in np.unique(labels):
        for axis in (0, 1):
            edges |= ndimage.sobel((labels == class_index).astype(float), axis, mode="nearest") != 0
    return ndimage.binary_dilation(edges, np.ones((5, 5)))


def build_priors(labels, settings, class_weights=(1.0, 3.0, 5.0), small_objects=None) -> Priors:
    if small_objects is None:
        small_objects = torch.zeros_like(labels)
    return Priors(Targets(labels[None], torch.tensor(class_weights)), small_objects[None], settings)


def test_boundary_band_matches_sobel(targets):
    labels = targets.labels[1].clone()
    labels[12, 5:40] = 3
    band = compute_boundary_band(Targets(labels[None], targets.class_weights), 5)
    assert np.array_equal(band[0, 0], compute_sobel_band(labels.numpy()))


def test_boundary_band_skips_ignored_pixels():
    labels = torch.zeros(1, 16, 48, dtype=torch.uint8)
    labels[..., 12:] = 1
    labels[..., 32:] = IGNORE_INDEX
    band = compute_boundary_band(Targets(labels, torch.ones(2)), 5)[0, 0]
    assert band.all(dim=0).nonzero().flatten().tolist() == list(range(9, 15))
    assert band.sum() == 6 * 16


def test_complexity_matches_mean_window_entropy(targets: Targets):
    soft_labels = targets.soft_labels[0].double().numpy()
    actual = compute_complexity(targets.soft_labels, [3, 5])[0, 0]
    for row, column in [(0, 6), (3, 4), (7, 15), (4, 9)]:
        windows = [
            soft_labels[
                :, max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1
            ]
            for radius in (1, 2)
        ]
        expected = np.mean([entropy(window.sum(axis=(1, 2)), base=4) for window in windows])
        assert actual[row, column].item() == pytest.approx(expected, abs=1e-5)


def test_normalize_by_quantile_handles_sparse_and_noisy_input():
    priors = torch.zeros(4, 1, 40, 40)
    priors[0, 0, 3, 3] = 1
    priors[1] = 0.02
    priors[3] = torch.rand(40, 40) * 0.6
    actual = normalize_by_quantile(priors, 0.99, 0.1)
    assert torch.equal(actual[0], priors[0])
    torch.testing.assert_close(actual[1], torch.full((1, 40, 40), 0.2))
    assert not actual[2].any()
    expected = (priors[3].numpy() / np.quantile(priors[3], 0.99)).clip(0, 1)
    np.testing.assert_allclose(actual[3], expected, rtol=1e-5)


def test_priors_are_zero_for_uniform_frequent_class(prior_settings):
    priors = build_priors(torch.zeros(32, 32, dtype=torch.uint8), prior_settings)
    assert not priors.density.any()
    assert not priors.compute_hard_regions(torch.zeros(1, 3, 8, 8), uncertainty_weight=0).any()


def test_hard_regions_combine_cues(prior_settings):
    labels, small_objects = torch.zeros(2, 32, 64, dtype=torch.uint8)
    labels[:, 32:] = 1
    small_objects[:8, :4] = 1
    priors = build_priors(labels, prior_settings, small_objects=small_objects)
    logits = torch.zeros(1, 3, 8, 16).index_fill(1, torch.tensor(0), 50.0)
    logits[..., 4, [2, 13]] = 0
    logits.requires_grad_()
    base_mask = priors.compute_hard_regions(logits, uncertainty_weight=0)[0, 0]
    uncertainty_mask = priors.compute_hard_regions(logits, uncertainty_weight=1)[0, 0]
    # The band covers 3 of the 4 columns of the cells next to the edge, and the rarity of class 1 is 0.5.
    assert base_mask[0].tolist() == [1, 0, 0, 0, 0, 0, 0, 0.75, 0.875] + [0.5] * 7
    assert (uncertainty_mask != base_mask).nonzero().tolist() == [[4, 2], [4, 13]]
    assert uncertainty_mask[4, 2] == 1
    assert not uncertainty_mask.requires_grad


def test_priors_are_zero_at_ignored_pixels(ignored_targets, prior_settings):
    priors = Priors(ignored_targets, torch.ones_like(ignored_targets.labels), prior_settings)
    assert not priors.density.any()
    assert not priors.compute_hard_regions(torch.zeros(2, 4, 8, 16), uncertainty_weight=1).any()


def test_priors_on_uavid_labels(real_data_directory, prior_settings):
    index = open_layout("uavid", real_data_directory / "uavid")
    _, frame_labels = index.read_sample(index.splits["train"][0])
    small_objects = compute_small_object_mask(
        frame_labels, compute_area_threshold(count_component_areas(frame_labels), 0.5)
    )
    pixel_counts = torch.from_numpy(np.bincount(frame_labels.ravel(), minlength=8))
    class_weights = compute_class_weights(pixel_counts, 1.02)
    human_index = index.classes.names.index("human")
    human_position = np.argwhere(frame_labels == human_index)[0]
    top, left = np.clip(human_position - 256, 0, np.array(frame_labels.shape) - 512)
    window = np.s_[top : top + 512, left : left + 512]
    labels = torch.tensor(frame_labels[window])
    priors = build_priors(labels, prior_settings, class_weights.tolist(), torch.tensor(small_objects[window]))

    band = compute_sobel_band(labels.numpy())
    assert (compute_boundary_band(priors.targets, 5)[0, 0].numpy() == band).mean() > 0.9999
    band_fraction = np.array(Image.fromarray(band.astype(np.float32)).reduce(4))
    interior_mask = ndimage.distance_transform_cdt(band_fraction == 0, "chessboard") > 9
    density = priors.density[0, 0]
    assert interior_mask.any()
    assert not density[interior_mask].any()
    assert density[band_fraction == 1].min() == 1
    assert priors.small_object_fraction.any()
    hard_mask = priors.compute_hard_regions(priors.targets.soft_labels, 0)[0, 0]
    assert hard_mask[priors.targets.soft_labels[0, human_index] > 0.5].mean() > 0.9
    assert hard_mask[interior_mask].mean() < 0.3
