"""A run's ``report.html``."""

import lxml.html
import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from uavseg.reports.validations import collect_validation_series
from uavseg.sweeps.single_run import train_run


def read_columns(page, heading):
    """Return the cells of the table that follows a heading, by column name."""
    (table,) = page.xpath(f"//*[self::h2 or self::h3][.='{heading}']/following::table[1]")
    rows = [[cell.text_content() for cell in row] for row in table.iter("tr")]
    return {name: cells for name, *cells in zip(*rows, strict=True)}


def test_run_page_shows_class_scores_and_worst_frames(make_tiny_run, monkeypatch):
    monkeypatch.setattr("uavseg.reports.worst_frames.MAX_RANKED_FRAMES", 2)
    run = make_tiny_run("recipe=student_only", "dataset.title='<Scenes>'")
    train_run(run)
    page = lxml.html.fromstring(run.report_file.read_bytes())

    confusion = np.array(run.read_metrics()["val"]["confusion"])
    labels, predictions = np.indices(confusion.shape).reshape(2, -1)
    precision, recall, *_ = precision_recall_fscore_support(
        labels, predictions, sample_weight=confusion.ravel(), average=None, zero_division=np.nan
    )
    columns = read_columns(page, "Classes")
    for name, expected in (("Precision on val", precision), ("Recall on val", recall)):
        actual = [float(cell.replace("–", "nan")) for cell in columns[name]]
        assert actual == pytest.approx(100 * expected, abs=0.0051, nan_ok=True)
    text = " ".join(page.text_content().split())
    assert "on <Scenes>, seed 0" in text
    assert "The worst 2 of 2 val frame(s), evenly spaced among the 3 that are scored" in text
    assert page.xpath("//figcaption/text()").count("Errors") == 2


def test_drone_page_shows_each_validation_metric_in_its_unit(compose_run, tiny_student_overrides, tmp_path):
    overrides = [override for override in tiny_student_overrides if not override.startswith("student")]
    run = compose_run(*overrides, "recipe=realtime", "evaluation.threshold=0.999994", f"runs_dir={tmp_path}")
    train_run(run)
    columns = read_columns(lxml.html.fromstring(run.report_file.read_bytes()), "Validations")
    assert list(columns) == ["Step", "Dice loss", "Pooled drone IoU (%)", "Detection F1 (%)", "Threshold"]
    assert columns["Threshold"] == ["0.999994"]
    assert float(columns["Dice loss"][0]) == pytest.approx(run.read_metrics()["val"]["dice_loss"], abs=1e-5)


def test_validation_series_keeps_custom_metric_unscaled():
    validations = [
        {"step": 5, "miou": {"student": 0.25}, "figures": {"distance": 0.5}},
        {"step": 9, "miou": {"student": None}, "figures": {"distance": None}},
    ]
    series = collect_validation_series({"val": {}, "validations": validations}).values()
    actual = [(item.heading, item.format_value(5), item.format_value(9)) for item in series]
    assert actual == [("mIoU (%)", "25.00", "–"), ("distance", "0.5", "–")]
