"""Which files are used without labels, and how they affect run names."""

import shutil

import pytest
from PIL import Image

from uavseg.data.unlabeled import find_unlabeled_data
from uavseg.errors import UserError
from uavseg.utils.arrays import sample_evenly


@pytest.fixture
def make_foundation_run(make_tiny_run):
    return lambda *overrides: make_tiny_run("recipe=foundation", *overrides)


def find_run_data(run):
    return find_unlabeled_data(run.config.dataset, run.config.cache_dir)


def write_source(path, *, color=None, copies=()):
    """Write a directory of unlabeled files, and return the override that selects it."""
    path.mkdir()
    if color is not None:
        Image.new("RGB", (40, 40), color).save(path / "new.png")
    for index, source_path in enumerate(copies):
        shutil.copy(source_path, path / f"{index}{source_path.suffix}")
    return f"dataset.unlabeled={path}"


def test_labeled_subset_is_evenly_spaced():
    assert sample_evenly(15, 3) == [2, 7, 12]
    assert sample_evenly(3, 9) == [0, 1, 2]


def test_withheld_images_are_unlabeled_in_all_stages(make_foundation_run):
    train = make_foundation_run().dataset.index.get_split("train")
    run = make_foundation_run("dataset.labeled_share=0.5")
    for stage in (run, run.teacher):
        assert stage.dataset.index.get_split("train") == [train[1], train[3]]
    assert list(find_run_data(run).files.values()) == [train[0].image, train[2].image]


def test_unlabeled_content_names_only_student_run(make_foundation_run, tiny_overrides, compose_run, tmp_path):
    colors = {"first (1)": "red", "moved": "red", "other": "blue"}
    runs = [make_foundation_run(write_source(tmp_path / name, color=color)) for name, color in colors.items()]
    assert runs[0].key == runs[1].key != runs[2].key != make_foundation_run().key
    common_overrides = [
        override for override in tiny_overrides if not override.startswith(("student", "expert"))
    ]
    expert_runs = [
        compose_run(*common_overrides, "student=dinov2", *recipe) for recipe in ([], ["recipe=foundation"])
    ]
    assert len({run.key for run in [*expert_runs, *(run.teacher for run in runs)]}) == 1


def test_find_unlabeled_data_excludes_val_images_and_masks(make_foundation_run, tmp_path):
    index = make_foundation_run().dataset.index
    train = index.get_split("train")[0]
    val = index.get_split("val")[0]
    copies = [train.image, train.mask, val.image, val.mask]
    unlabeled = find_run_data(
        make_foundation_run(write_source(tmp_path / "mixed", color="red", copies=copies))
    )
    assert [file.name for file in unlabeled.files.values()] == ["new.png"]
    assert (unlabeled.val_image_count, unlabeled.excluded_count) == (0, 1)
    with pytest.raises(UserError, match=r"nothing new besides val or test images.*dataset\.unlabeled=val"):
        find_run_data(make_foundation_run(write_source(tmp_path / "scored", copies=copies)))


def test_find_unlabeled_data_excludes_reencoded_val_image(make_foundation_run, tmp_path):
    override = write_source(tmp_path / "mixed", color="red")
    with Image.open(make_foundation_run().dataset.index.get_split("val")[1].image) as image:
        image.resize((64, 64)).save(tmp_path / "mixed/copy.jpg")
    unlabeled = find_run_data(make_foundation_run(override))
    assert ([file.name for file in unlabeled.files.values()], unlabeled.excluded_count) == (["new.png"], 1)
    with pytest.raises(UserError, match=r"nothing new besides val or test images.*copy\.jpg"):
        find_run_data(make_foundation_run(f"dataset.unlabeled={tmp_path / 'mixed/copy.jpg'}"))


def test_find_unlabeled_data_prefers_val_split_to_directory(make_foundation_run, tmp_path, monkeypatch):
    override = write_source(tmp_path / "val", color="red")
    monkeypatch.chdir(tmp_path)
    run = make_foundation_run("dataset.unlabeled=val")
    assert list(find_run_data(run).files.values()) == [
        sample.image for sample in run.dataset.index.get_split("val")
    ]
    assert find_run_data(run).val_image_count == 3
    assert [file.name for file in find_run_data(make_foundation_run(override)).files.values()] == ["new.png"]


def test_unusable_unlabeled_settings_are_rejected(make_foundation_run, make_tiny_run, tmp_path):
    labeled = make_foundation_run().dataset.index.get_split("train")[0].image
    for override, message in [
        (f"dataset.unlabeled={tmp_path / 'missing'}", "does not exist"),
        (write_source(tmp_path / "empty"), "no images or videos"),
        (write_source(tmp_path / "known", copies=[labeled]), "contains only the data set's"),
        ("dataset.labeled_share=20", "labeled_share=20.*less than or equal to 1"),
    ]:
        with pytest.raises(UserError, match=message):
            make_foundation_run(override).key  # noqa: B018
    with pytest.raises(UserError, match=r"dataset\.unlabeled"):
        make_tiny_run(f"dataset.unlabeled={tmp_path}")
