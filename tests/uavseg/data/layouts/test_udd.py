"""UDD5 and UDD6, which share an archive but not their class ids."""

import numpy as np
import pytest
from PIL import Image

from tests.datasets import open_layout, save_image
from uavseg.errors import UserError


def test_udd_finds_variant_in_shared_archive(dataset_writer, tmp_path):
    udd5_root = dataset_writer.write_udd5(tmp_path / "UDD/UDD/UDD5")
    udd6_root = dataset_writer.write_udd6(tmp_path / "UDD/UDD/UDD6")
    assert open_layout("udd5", tmp_path).root == udd5_root
    assert open_layout("udd6", tmp_path).root == udd6_root
    assert open_layout("udd6", tmp_path).classes.unscored == ("other",)
    with pytest.raises(UserError, match="named like udd5"):
        open_layout("udd6", udd5_root)


@pytest.mark.parametrize(("name", "expected"), [("udd6", [0, 1, 2, 3, 4]), ("udd5", [4, 1, 2, 0, 3])])
def test_udd_decodes_color_masks(dataset_writer, tmp_path, name, expected):
    index = open_layout(name, dataset_writer.write_udd5(tmp_path))
    sample = index.splits["val"][0]
    colors = np.uint8([(0, 0, 0), (102, 102, 156), (128, 64, 128), (107, 142, 35), (0, 0, 142)])
    save_image(sample.mask, colors[dataset_writer.expected_labels[sample.mask]])
    assert np.array_equal(
        index.read_sample(sample)[1], np.array(expected)[dataset_writer.expected_labels[sample.mask]]
    )
    palette_mask = Image.fromarray(4 - dataset_writer.expected_labels[sample.mask])
    palette_mask.putpalette(colors[::-1].tobytes())
    palette_mask.save(sample.mask)
    assert np.array_equal(
        index.read_sample(sample)[1], np.array(expected)[dataset_writer.expected_labels[sample.mask]]
    )
