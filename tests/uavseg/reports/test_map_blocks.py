import numpy as np

from tests.uavseg.data.geo.geo_helpers import FEATURES, SIZE, assemble_map, open_maps, write_site
from uavseg.reports import map_blocks
from uavseg.reports.data_page import DataReport


def test_draw_map_blocks_tints_each_split_but_not_the_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(map_blocks, "FIGURE_SIZE", SIZE)
    write_site(tmp_path / "maps", planes=np.zeros((3, SIZE, SIZE), np.uint8))
    index = open_maps(tmp_path / "maps", background="ground", gap=6)
    blocks = [
        (split, sample, sample.label_source) for split in index.splits for sample in index.splits[split]
    ]
    split_figure, _ = map_blocks.draw_map_blocks(index, blocks)
    for split in index.splits:
        is_tinted = np.abs(split_figure - np.multiply(0.6, map_blocks.SPLIT_COLORS[split])).max(axis=2) <= 1
        is_labeled = assemble_map(index, splits=[split])[1] != ""
        assert not is_tinted[~is_labeled].any()
        assert is_tinted[is_labeled].mean() > 0.8


def test_data_report_shows_the_blocks_of_a_map(tmp_path):
    write_site(tmp_path / "maps", [(FEATURES[0][0], "<b>field"), FEATURES[1]])
    report = DataReport.from_index(open_maps(tmp_path / "maps"), tmp_path / "cache")
    page = report.write(tmp_path / "report").read_text()
    assert report.problems == []
    assert 'alt="The blocks of site.tif by split"' in page
    assert "<b>field" not in page
