import pickle
import random

import albumentations
import cv2
import numpy as np
import pytest

from uavseg.data.transforms import CropTransform, instantiate_transforms
from uavseg.errors import UserError
from uavseg.structures import IGNORE_INDEX

SIZE = 64
LEVEL_STEP = 60


class GlobalNoise(albumentations.ImageOnlyTransform):
    def apply(self, image, **parameters):
        image[0, 0, :2] = np.random.randint(256), random.randrange(256)  # noqa: NPY002
        return image


def create_config(name, **arguments):
    return {"_target_": f"albumentations.{name}", "p": 1, **arguments}


def create_transform(*configs):
    return CropTransform(instantiate_transforms(configs), SIZE)


@pytest.fixture
def crop():
    """Blocks of three classes. Every array encodes the class."""
    blocks = np.random.default_rng(0).integers(3, size=(4, 4), dtype=np.uint8)
    labels = blocks.repeat(16, axis=0).repeat(16, axis=1)
    return {
        "image": cv2.merge([LEVEL_STEP * (labels + 1)] * 3),
        "labels": labels,
        "small": (labels == 1).view(np.uint8),
        "views": np.eye(3, dtype=np.float32)[labels[::4, ::4]].transpose(2, 0, 1)[None],
        "is_pseudo_labeled": np.array(True),
    }


@pytest.mark.parametrize(
    "config",
    [
        create_config("D4"),
        create_config("Affine", rotate=[20, 40], scale=0.8),
        create_config("Perspective", fit_output=True),
        create_config("ElasticTransform", alpha=60, sigma=8),
        create_config("RandomGridShuffle"),
        create_config("RandomResizedCrop", size=[SIZE, SIZE], scale=[0.3, 0.5]),
        create_config("OneOf", transforms=[create_config("Rotate", limit=[30, 60])]),
    ],
    ids=lambda config: config["_target_"],
)
def test_crop_transform_moves_all_arrays_together(crop, config):
    result = create_transform(config)(crop, 2)
    labels = result["labels"]
    is_valid = labels != IGNORE_INDEX
    assert not np.array_equal(labels, crop["labels"])
    assert (result["image"][..., 0] == LEVEL_STEP * (labels + 1))[is_valid].mean() > 0.8
    assert not is_valid[result["image"][..., 0] == 0].any()
    assert np.array_equal(result["small"], labels == 1)
    cells = labels.reshape(16, 4, 16, 4)
    expected_counts = np.stack([(cells == label).sum(axis=(1, 3)) for label in range(3)])
    expected_views = expected_counts / expected_counts.sum(axis=0).clip(min=1)
    np.testing.assert_allclose(result["views"][0], expected_views, atol=1e-5)
    assert result["is_pseudo_labeled"].shape == ()


def test_crop_transform_depends_on_seed_alone(crop):
    noise = create_config("OneOf", transforms=[create_config("GaussNoise"), create_config("ISONoise")])
    transform = create_transform(noise, {"_target_": f"{__name__}.GlobalNoise", "p": 1})
    original_image = crop["image"].copy()
    expected = [transform(crop, seed)["image"] for seed in range(4)]
    python_state = random.getstate()
    restored_transform = pickle.loads(pickle.dumps(transform))
    for seed in (3, 1, 0, 2):
        assert np.array_equal(restored_transform(crop, seed)["image"], expected[seed])
    assert len({image[0, 0].tobytes() for image in expected}) == 4
    assert random.getstate() == python_state
    assert np.array_equal(crop["image"], original_image)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (create_config("CenterCrop", height=32, width=32), r"shape \(32, 32, 3\), but budget.crop=64"),
        (create_config("Normalize"), "image as float32"),
        (create_config("GaussNoise", var_limit=3), "no argument 'var_limit'"),
        (create_config("GaussNoise", p=2), "augmentation.transforms.0"),
        (create_config("Missing"), "albumentations.Missing"),
        (create_config("Rotate", mask_interpolation=1), "blend class ids"),
        ({"_target_": "torch.nn.Identity"}, "not an albumentations transform"),
        ("GaussNoise", "not an albumentations transform"),
    ],
)
def test_crop_transform_rejects_invalid_entry(config, message):
    with pytest.raises(UserError, match=message):
        create_transform(config).check_outputs()
