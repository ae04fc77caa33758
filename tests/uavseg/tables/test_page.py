"""The links, overrides and curves of a table's page, and tables over folds, from runs with fake results."""

import json
import shutil
from urllib.parse import unquote

import lxml.html
import pytest
import yaml
from scipy import stats

from uavseg.tables.build import build_tables
from uavseg.tables.curves import collect_row_curves, get_row_style
from uavseg.tables.definition import find_tables
from uavseg.tables.expansion import TableRequest, expand_tables
from uavseg.tables.output import identify_variant
from uavseg.tables.result_table import build_result_tables

TABLE = {
    "title": "Dice",
    "overrides": ["recipe=student_only"],
    "columns": [{"name": "mIoU", "key": "val.miou"}],
    "rows": [{"name": "A", "overrides": ["loss.dice=1"]}, {"name": "<B>", "overrides": ["loss.dice=2"]}],
}


@pytest.fixture
def expand_table(tiny_student_overrides, tmp_path):
    """Return a function that returns the file, the definition, the arguments and the entries of ``TABLE``."""

    def expand(*overrides):
        file = tmp_path / "custom.yaml"
        file.write_text(yaml.safe_dump(TABLE))
        directories = [
            f"runs_dir={tmp_path / 'project/my runs #1'}",
            f"tables_dir={tmp_path / 'project/out'}",
        ]
        arguments = [*tiny_student_overrides, *directories, *overrides]
        definitions = find_tables(str(file))
        entries = expand_tables(definitions, TableRequest.parse(arguments))["custom"]
        return str(file), definitions["custom"], arguments, entries

    return expand


def write_results(entry, miou, losses=(3, 2, 1)):
    run = entry.run
    run.initialize_directory()
    validations = [
        {"step": 1, "miou": {"student": miou / 2}},
        {"step": len(losses), "miou": {"student": miou}},
    ]
    metrics = {"format": 1, "protocol": {"checkpoint": "last"}, "val": {"miou": miou}}
    run.metrics_file.write_text(json.dumps(metrics | {"validations": validations}))
    lines = [f"{step},{2 * loss},{loss}\n" for step, loss in enumerate(losses, start=1)]
    run.history_file.write_text("step,loss/total,loss/dice\n" + "".join(lines))
    run.report_file.write_text(f"{entry.row} seed {run.config.seed}")


def test_page_links_survive_move_and_show_overrides(expand_table, tmp_path):
    file, _, arguments, entries = expand_table("seeds=[0,1]")
    for entry in entries[:3]:
        write_results(entry, 0.5)
    build_tables(file, arguments, render_only=True)
    shutil.move(tmp_path / "project", tmp_path / "moved")

    page = lxml.html.parse(tmp_path / "moved/out/custom.html")
    actual = [
        (
            row.findtext("th"),
            [(tmp_path / "moved/out" / unquote(link)).read_text() for link in row.xpath(".//a/@href")],
            row.xpath(".//code/text()"),
        )
        for row in page.xpath("//table[@class='runs']/tbody/tr")
    ]
    assert actual == [
        ("A", ["A seed 0", "A seed 1"], ["loss.dice=1"]),
        ("<B>", ["<B> seed 0"], ["loss.dice=2"]),
    ]
    assert page.xpath("//p/code/text()").count("recipe=student_only") == 1
    assert page.xpath("//figcaption/text()") == ["val: mIoU (%)", "loss/dice", "loss/total"]
    assert set(page.xpath("//svg//g/@class")) == {"curve row-0", "curve row-1"}


def test_row_curves_give_mean_and_range_of_unequal_runs(expand_table):
    _, definition, _, entries = expand_table("seeds=[0,1]", "budget.steps=120")
    write_results(entries[0], 0.4, losses=[8, 6, 4, 2])
    write_results(entries[1], 0.6, losses=[4, 2])
    write_results(entries[2], 0.8)
    entries[2].run.history_file.unlink()
    curves = collect_row_curves(*build_result_tables(definition, entries))

    assert list(curves["loss/dice"]) == [0]
    loss = curves["loss/dice"][0]
    assert (loss.steps, loss.means, loss.minima, loss.maxima) == ([1.5, 3.5], [5, 3], [3, 3], [7, 3])
    score = curves["val: mIoU (%)"][0]
    assert score.steps == [1, 2, 4]
    assert score.means == pytest.approx([25, 60, 40])
    assert curves["val: mIoU (%)"][1].means == pytest.approx([40, 80])


def test_row_styles_are_distinct():
    assert len({get_row_style(index) for index in range(15)}) == 15


def test_table_averages_seeds_then_folds(expand_table):
    _, definition, _, entries = expand_table("seeds=[0,1]", "dataset.folds=3")
    assert len({entry.run.key for entry in entries}) == 12
    fold_means = {"A": [40, 50, 63], "<B>": [42, 55, 64]}
    for entry in entries:
        config = entry.run.config
        write_results(entry, fold_means[entry.row][config.dataset.fold] / 100 + (-0.1, 0.1)[config.seed])
    (table,) = build_result_tables(definition, entries)

    row = table.rows[1]
    expected = (stats.tmean(fold_means["<B>"]), stats.tstd(fold_means["<B>"]), 3)
    assert (row.scores[0].mean, row.scores[0].std, row.scores[0].count) == pytest.approx(expected)
    expected_interval = stats.ttest_rel(fold_means["<B>"], fold_means["A"]).confidence_interval()
    assert row.difference.confidence_interval == pytest.approx(tuple(expected_interval))
    assert "3-fold cross-validation on train and val." in table.caption
    assert "over the folds, each averaged over seeds 0, 1." in table.caption


def test_table_of_one_fold_is_separate_variant(expand_table):
    _, definition, arguments, entries = expand_table("seeds=[0]", "dataset.folds=3", "dataset.fold=2")
    assert [entry.run.config.dataset.fold for entry in entries] == [2, 2]
    assert "fold 2 only" in build_result_tables(definition, entries)[0].caption
    one_fold = identify_variant("custom", TableRequest.parse(arguments), entries)
    all_folds = identify_variant("custom", TableRequest.parse(arguments[:-1]), entries)
    assert one_fold != all_folds
