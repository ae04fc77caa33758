"""The tables of docs/accuracy.md against the runs in results/."""

import csv
import re
import statistics

import pytest

from tests.docs.manual import PROJECT_DIRECTORY, read_page

TABLES = dict(re.findall(r"<!-- results: (\w+) -->\n((?:\|.*\n)+)", read_page("docs/accuracy.md")))
# Table header -> CSV column and scale. None marks a column that is not a mean over runs.
COLUMNS = {
    "mIoU": ("val_miou", 100),
    "mF1": ("val_mf1", 100),
    "OA": ("val_oa", 100),
    "Water IoU": ("val_iou_water", 100),
    "Human IoU": ("val_iou_human", 100),
    "Vehicle IoU": ("val_iou_vehicle", 100),
    "Roof IoU": ("val_iou_roof", 100),
    "Minutes": ("train_minutes", 1),
    "Val F1": ("val_f1", 1),
    "Val pixel IoU": ("val_pixel_iou", 1),
    "Val false alarms per frame": ("val_false_alarms_per_frame", 1),
    "Test F1": ("test_f1", 1),
    "Test recall": ("test_recall", 1),
    "Test false alarms per frame": ("test_false_alarms_per_frame", 1),
    "Test false alarms per frame without a drone": ("test_false_alarms_per_empty_frame", 1),
    "False tracks per hour": ("test_false_tracks_per_hour", 1),
    "Id switches": ("test_id_switches", 1),
    "Initial weights": None,
    "Δ mIoU (95% interval)": None,
}


def split_cells(line):
    return [cell.strip() for cell in line.strip("|").split("|")]


def test_every_csv_has_a_table():
    assert set(TABLES) == {path.stem for path in PROJECT_DIRECTORY.glob("results/*.csv")}


@pytest.mark.parametrize("name", TABLES)
def test_table_matches_csv(name):
    runs = list(csv.DictReader(read_page(f"results/{name}.csv").splitlines()))
    header, _, *rows = map(split_cells, TABLES[name].splitlines())
    for row_name, *cells in rows:
        for title, cell in zip(header[1:], cells, strict=True):
            if COLUMNS[title] is None:
                continue
            column, scale = COLUMNS[title]
            values = [scale * float(run[column]) for run in runs if run["row"] == row_name]
            mean, _, deviation = cell.partition(" ± ")
            digit_count = len(mean.partition(".")[2])
            assert mean == f"{statistics.mean(values):.{digit_count}f}", (row_name, title)
            if deviation:
                assert deviation == f"{statistics.stdev(values):.{digit_count}f}", (row_name, title)
