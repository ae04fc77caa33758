from types import SimpleNamespace

import numpy as np
import pytest
import torch

from uavseg.config.schemas import AugmentationSettings
from uavseg.data.augmentation import CropAugmenter
from uavseg.data.crops import CropDataset
from uavseg.errors import UserError
from uavseg.runs import composition
from uavseg.training.fit import build_task

SIZE = 32
NOISE_OVERRIDE = "augmentation.transforms=[{_target_: albumentations.GaussNoise, p: 1}]"


def create_frame(seed):
    labels = np.zeros((SIZE, SIZE), np.uint8)
    labels[3:7, 20:26] = 1
    image = np.random.default_rng(seed).integers(60, 120, (SIZE, SIZE, 3), np.uint8)
    image[labels == 1] = 250
    return SimpleNamespace(image=image, labels=labels, small=labels)


def create_dataset(**options):
    settings = AugmentationSettings(scale=[1, 1], flip=0, jitter=0, small_quantile=0.5, **options)
    augmenter = CropAugmenter(settings, SIZE)
    frames = [create_frame(0), create_frame(1)]
    return CropDataset(
        frames, crop=SIZE, batch=2, seed=0, scale=(1, 1), flip=0, jitter=0, augmenter=augmenter
    )


def build_crops(run):
    with torch.device("meta"):
        return build_task(run, run.prepare_data()).crops


def test_vertical_flip_reverses_rows():
    expected = create_dataset()[0]
    for name, array in create_dataset(vertical_flip=1)[0].items():
        assert np.array_equal(array, expected[name][::-1])


def test_rotate90_samples_every_quarter_turn():
    plain = create_dataset()
    rotated = create_dataset(rotate90=1)
    turn_counts = [
        count
        for index in range(24)
        for count in range(4)
        if all(
            np.array_equal(array, np.rot90(plain[index][name], count))
            for name, array in rotated[index].items()
        )
    ]
    assert len(turn_counts) == 24
    assert set(turn_counts) == {0, 1, 2, 3}


def test_invert_mirrors_levels():
    assert np.array_equal(create_dataset(invert=1)[0]["image"], 255 - create_dataset()[0]["image"])


@pytest.mark.parametrize("key", ["clutter", "smudges", "specks", "stalks"])
def test_distractor_changes_image_and_keeps_labels(key):
    plain = create_dataset()
    augmented = create_dataset(**{key: 1})
    assert sum((augmented[index]["image"] != plain[index]["image"]).any() for index in range(20)) > 5
    assert all(np.array_equal(augmented[index]["labels"], plain[index]["labels"]) for index in range(20))


def test_clutter_copies_no_target():
    plain = create_dataset()
    cluttered = create_dataset(clutter=1)
    for index in range(10):
        # Both frames have their bright target at the same position.
        difference = cluttered[index]["image"].astype(int) - plain[index]["image"]
        assert abs(difference[3:7, 20:26].mean()) < 4


def test_strong_option_gives_crops_of_strong_loss(make_tiny_run):
    actual = build_crops(make_tiny_run("recipe=student_only", "augmentation=strong"))
    expected = build_crops(make_tiny_run("loss=strong"))
    assert all(np.array_equal(actual[index]["image"], expected[index]["image"]) for index in range(6))


@pytest.mark.parametrize("recipe", ["recipe=thindyunet", "recipe=realtime", "loss=strong"])
def test_augmentation_group_composes_with_recipe(make_tiny_run, recipe):
    plain_run = make_tiny_run(recipe)
    run = make_tiny_run(recipe, "augmentation=[aerial,strong]", NOISE_OVERRIDE)
    assert run.config.augmentation.scale == plain_run.config.augmentation.scale
    assert run.key != plain_run.key
    plain = build_crops(plain_run)
    augmented = build_crops(run)
    assert augmented.distortion == 0.5
    pairs = [(plain[index], augmented[index]) for index in range(6)]
    assert all(first["labels"].sum() == second["labels"].sum() for first, second in pairs)
    assert any((first["labels"] != second["labels"]).any() for first, second in pairs)
    assert all(first["image"].sum() != second["image"].sum() for first, second in pairs)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ("recipe=realtime augmentation.clutter=0.1", "recipe=realtime loss.clutter=0.1"),
        ("loss=strong augmentation=strong", "loss=strong"),
        ("augmentation.invert=0", "augmentation=default"),
    ],
)
def test_equivalent_augmentation_keys_give_one_run(make_tiny_run, actual, expected):
    assert make_tiny_run(*actual.split()).key == make_tiny_run(*expected.split()).key


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            "loss=strong augmentation=strong loss.strong_augmentation=0.2",
            "augmentation.distortion=0.5 replaces",
        ),
        ("augmentation.stalks=0.5", "segments scenes"),
    ],
)
def test_augmentation_rejects_conflict(tiny_student_overrides, overrides, message):
    with pytest.raises(UserError, match=message):
        composition.compose_run([*tiny_student_overrides, *overrides.split()])
