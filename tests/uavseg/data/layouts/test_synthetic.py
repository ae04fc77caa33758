"""Generated data sets on disk."""

import numpy as np

from uavseg.data.fingerprint import compute_fingerprint
from uavseg.data.layouts.synthetic import synthetic


def test_synthetic_generates_once_for_each_configuration(tmp_path, cache_dir):
    def generate_index(root, seed):
        return synthetic(
            name="synthetic", root=root, train_scenes=1, val_scenes=1, size=32, seed=seed
        ).build_index()

    first = generate_index(tmp_path / "a", 0)
    mtime = first.splits["val"][0].image.stat().st_mtime_ns
    assert generate_index(tmp_path / "a", 0).splits["val"][0].image.stat().st_mtime_ns == mtime
    assert compute_fingerprint(generate_index(tmp_path / "b", 0), cache_dir) == compute_fingerprint(
        first, cache_dir
    )
    assert compute_fingerprint(generate_index(tmp_path / "a", 1), cache_dir) != compute_fingerprint(
        first, cache_dir
    )


def test_synthetic_drones_alternate_modalities(tmp_path):
    index = synthetic(
        kind="drones", name="synthetic", root=tmp_path, train_scenes=4, val_scenes=1, size=64
    ).build_index()
    assert list(index.splits) == ["train", "val", "test"]
    frames = [(sample.modality, *index.read_sample(sample)) for sample in index.splits["train"]]
    assert all(
        (modality == "infrared") == (np.ptp(image, axis=2).max() == 0) for modality, image, _ in frames
    )
