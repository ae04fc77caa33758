"""The behavior that every layout must have."""

import shutil
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
from hydra.utils import instantiate
from omegaconf import OmegaConf

from tests.datasets import open_layout, save_image
from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.preparation import prepare_dataset
from uavseg.errors import UserError

ON_DISK = ["aeroscapes", "drones", "folder", "uavid", "udd5", "udd6", "vdd"]
CONFIGS = files("uavseg.conf") / "dataset"


@pytest.fixture(params=[*ON_DISK, "synthetic"])
def index(request, dataset_writer, tmp_path):
    name = request.param
    directory = tmp_path / "vol (1), données"
    dataset = OmegaConf.create((CONFIGS / f"{name}.yaml").read_text())
    config = OmegaConf.create({"data_dir": str(directory), "cache_dir": str(directory), "dataset": dataset})
    if name == "synthetic":
        config.dataset.merge_with({"train_scenes": 3, "val_scenes": 2, "size": 48})
    else:
        getattr(dataset_writer, f"write_{name}")(directory / name)
    return instantiate(config.dataset).build_index()


def test_contract_covers_every_layout():
    # The samples of geo and antiuav are not image files, so they have tests of their own.
    names = [*ON_DISK, "synthetic", "geo", "antiuav"]
    assert {file.name for file in CONFIGS.iterdir()} == {f"{name}.yaml" for name in names}


def test_layout_reads_and_caches_without_modifying_source(index, dataset_writer, cache_dir):
    before = sorted(index.root.rglob("*"))
    data = prepare_dataset(index, cache_dir)
    assert {split: len({sample.name for sample in samples}) for split, samples in index.splits.items()} == {
        "train": 3,
        "val": 2,
    }
    assert len(set(index.classes.colors)) == len(set(index.classes.names)) == len(data.class_pixels)
    for split, samples in index.splits.items():
        for sample, frame in zip(samples, data.splits[split], strict=True):
            image, labels = index.read_sample(sample)
            assert (image.dtype, labels.dtype, image.shape) == (np.uint8, np.uint8, (*labels.shape, 3))
            assert index.name == "synthetic" or np.array_equal(
                labels, dataset_writer.expected_labels[sample.mask]
            )
            assert frame.name == sample.name
            assert np.array_equal(frame.image, image)
            assert np.array_equal(frame.labels, labels)
    assert sorted(index.root.rglob("*")) == before


def test_layout_ignores_nesting_and_hidden_files(index, tmp_path, cache_dir):
    if index.name == "synthetic":
        copy = root = shutil.copytree(index.root, tmp_path / "copy")
    else:
        root = tmp_path / "copy"
        copy = shutil.copytree(index.root, root / "release" / "release")
        shutil.copytree(index.root, root / "__MACOSX" / "release")
    for path in list(copy.rglob("*.png")):
        path.with_name(f"._{path.name}").touch()
        path.with_name(".DS_Store").touch()
        path.rename(path.with_suffix(".PNG"))
    for path in [*copy.glob("**/*val"), *copy.glob("ImageSets/val.txt")]:
        path.rename(path.with_name(path.name.replace("val", "valid")))
    assert compute_fingerprint(open_layout(index.name, root), cache_dir) == compute_fingerprint(
        index, cache_dir
    )


def test_layout_without_train_split_is_only_readable(index, cache_dir):
    for path in list(index.root.glob("**/*train")):
        shutil.rmtree(path)
    (index.root / "ImageSets/trn.txt").unlink(missing_ok=True)
    val_index = open_layout(index.name, index.root)
    assert list(val_index.splits) == ["val"]
    with pytest.raises(UserError, match="no labelled 'train' split"):
        prepare_dataset(val_index, cache_dir)


def test_layout_names_file_with_unknown_label(index, cache_dir):
    sample = index.splits["val"][1]
    pixels = np.full_like(index.read_sample(sample)[0], (1, 2, 3))
    save_image(sample.mask, pixels)
    with pytest.raises(UserError, match=r"unknown color \(1, 2, 3\)") as error:
        prepare_dataset(index, cache_dir)
    assert str(sample.mask) in str(error.value)


@pytest.mark.parametrize("name", ON_DISK)
@pytest.mark.parametrize("directory", [".", "absent"])
def test_layout_reports_missing_data(name, directory, tmp_path):
    with pytest.raises(UserError, match=r"dataset\.root=DIR") as error:
        open_layout(name, tmp_path / directory)
    assert str(tmp_path) in str(error.value)


def test_layouts_import_neither_torch_nor_albumentations():
    modules = [
        "preparation",
        *(f"layouts.{name}" for name in ("aeroscapes", "drones", "synthetic", "uavid", "udd")),
    ]
    code = "".join(f"import uavseg.data.{module}\n" for module in modules)
    code += "import sys; sys.exit(bool({'torch', 'albumentations'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
