"""Rendering tables from runs with fake scores, so that nothing trains."""

import csv
import json
import re
import shutil
import subprocess

import pytest
import yaml
from markdown_it import MarkdownIt
from scipy import stats

from uavseg.data.layouts.synthetic import AerialScenes
from uavseg.errors import UserError
from uavseg.tables.build import build_tables
from uavseg.tables.definition import find_tables
from uavseg.tables.expansion import TableRequest, expand_tables
from uavseg.tables.latex import escape_latex
from uavseg.tables.result_table import build_result_tables

SPECIAL_NAME = "=<b>50% & $x_1|#"
SCORES = {"Plain": [0.50, 0.53, 0.51], SPECIAL_NAME: [0.52, 0.56, 0.52], "Partial": [0.40], "Absent": []}
TABLE = {
    "title": "Dice",
    "plot": "Weight",
    "per_class": True,
    "overrides": ["recipe=student_only"],
    "columns": [{"name": "mIoU", "key": "val.miou"}],
    "rows": [
        {"name": name, "overrides": [f"loss.dice={number}"], "published": {"uavid": [66], "udd6": [None]}}
        for number, name in enumerate(SCORES)
    ],
}


@pytest.fixture
def render_table(tiny_student_overrides, tmp_path):
    """Return a function that fakes the runs of a definition, and returns its rendered files by suffix."""
    common_overrides = [
        *tiny_student_overrides,
        f"runs_dir={tmp_path / 'runs'}",
        f"tables_dir={tmp_path / 'out'}",
    ]

    def fake_and_render(table, *overrides):
        file = tmp_path / "custom.yaml"
        arguments = [*common_overrides, *overrides]
        file.write_text(yaml.safe_dump(table))
        for entry in expand_tables(find_tables(str(file)), TableRequest.parse(arguments))["custom"]:
            for score in SCORES.get(entry.row, [0.5])[entry.run.config.seed :][:1]:
                entry.run.initialize_directory()
                scores = {"val": {"miou": score, "iou": {"road": score / 2}}}
                metrics = {"format": 1, "protocol": {"checkpoint": "last"}, **scores}
                entry.run.metrics_file.write_text(json.dumps(metrics))
        build_tables(str(file), arguments, render_only=True)
        return {
            suffix: (tmp_path / f"out/custom.{suffix}").read_text() for suffix in ("md", "csv", "tex", "html")
        }

    return fake_and_render


def test_formats_show_statistics_and_gaps(render_table, tmp_path):
    texts = render_table(TABLE)
    records = {(row["row"], row["metric"]): row for row in csv.DictReader(texts["csv"].splitlines())}
    scores = [100 * score for score in SCORES[SPECIAL_NAME]]
    reference_scores = [100 * score for score in SCORES["Plain"]]
    interval = stats.ttest_rel(scores, reference_scores).confidence_interval()
    actual = [float(records[f"'{SPECIAL_NAME}", "mIoU"][key]) for key in ("mean", "std", "ci_low", "ci_high")]
    assert actual == pytest.approx([stats.tmean(scores), stats.tstd(scores), *interval], abs=1e-5)
    assert float(records["Partial", "road"]["mean"]) == 20

    assert "| **53.33 ± 2.31** |" in texts["md"] and "<ins>51.33 ± 1.53</ins>" in texts["md"]
    assert "| Partial | 1 of 3 | 40.00 |" in texts["md"] and "| Absent | 0 of 3 | missing |" in texts["md"]
    assert "Published" not in texts["md"]
    assert "synthetic (4 train, 3 val images)" in texts["md"] and "from random weights" in texts["md"]
    assert r"=\textless{}b\textgreater{}50\% \& \$x\_1\textbar{}\#" in texts["tex"]
    assert "& $-$10.00" in texts["tex"]
    assert "=&lt;b&gt;50% &amp;" in texts["html"] and "<b>" not in texts["html"]
    assert (tmp_path / "out/custom-plot.png").stat().st_size > 1000


@pytest.mark.parametrize("scene_count", [4, 5])
def test_published_values_require_complete_dataset(render_table, monkeypatch, scene_count):
    monkeypatch.setattr(AerialScenes, "published_sizes", {"train": 5})
    row = {
        "name": "Plain",
        "published": {"synthetic": [66.45]},
        "published_classes": {"synthetic": {"Road": 7}},
    }
    texts = render_table(TABLE | {"rows": [row]}, f"dataset.train_scenes={scene_count}", "dataset.seed=9")
    is_complete = scene_count == 5
    assert ("| Published mIoU | Published road |" in texts["md"]) == is_complete
    assert ("| 66.45 | 7.00 |" in texts["md"]) == is_complete
    assert ("Published values are left out" in texts["md"]) != is_complete
    assert all(("66.45" in text) == is_complete for text in texts.values())


SPECIAL_NAMES = [
    "[/b] :smile: ${x} $\\nosuch$ `a` **b** ~c~ ![d](e) &amp; \\",
    '* 50% #1 {a^b_c} "q" --flag !`',
    "_τ ≤ Δ, 5 m², vélo, łąka, дорога, 道路 🚗",
]
SPECIAL_NAMES_TABLE = TABLE | {
    "title": SPECIAL_NAMES[0],
    "plot": SPECIAL_NAMES[0],
    "note": SPECIAL_NAMES[2],
    "columns": [
        {"name": SPECIAL_NAMES[0], "key": "val.miou"},
        {"name": SPECIAL_NAMES[1], "key": "val.iou.road"},
    ],
    "rows": [
        {"name": name, "overrides": [f"loss.dice={number}"]} for number, name in enumerate(SPECIAL_NAMES)
    ],
}


COMPONENTS_TABLE = {
    "title": "Ablation",
    "overrides": ["recipe=student_only"],
    "components": ["Dice", "A & B"],
    "columns": [{"name": "F1", "key": "val.miou", "latex": "$F_1$"}],
    "rows": [
        {"name": "$x$", "overrides": ["loss.dice=7"], "components": ["A & B"]},
        {
            "name": "λ = 8",
            "overrides": ["loss.dice=8"],
            "components": ["Dice"],
            "latex": r"[a] $\lambda_d = 8$",
        },
    ],
}


def test_formats_show_components(render_table, capsys):
    texts = render_table(COMPONENTS_TABLE, "seeds=[0]")
    assert "|  | Dice | A \\& B | Seeds |" in texts["md"] and "| :-- | :-: | :-: | --: |" in texts["md"]
    assert "| λ = 8 | ✓ | × | 1 |" in texts["md"]
    assert "λ = 8 ✓ × 1" in " ".join(capsys.readouterr().out.split())
    assert re.findall(r'<td class="center">(.)', texts["html"]) == list("×✓✓×")
    records = csv.DictReader(texts["csv"].splitlines())
    assert [(row["component:Dice"], row["component:A & B"]) for row in records] == [("0", "1"), ("1", "0")]
    assert r"& \checkmark{} & $\times$ & 1 &" in texts["tex"]


def test_latex_has_label_note_math_and_tabular_file(render_table, tmp_path):
    texts = render_table(COMPONENTS_TABLE, "seeds=[0]", "dataset.title='Scenes 5%'")
    source = texts["tex"]
    assert "\\caption{Ablation (Scenes 5\\%)}\n\\label{tab:custom-synthetic}" in source
    assert r"\footnotesize Data: Scenes 5\% (4 train" in source
    assert r"\usepackage{amssymb,booktabs,graphicx}" in source
    assert r"{[a] $\lambda_d = 8$} &" in source and r"\$x\$ &" in source
    assert r"& {$F_1$} & $\Delta$ {$F_1$} {[}95\% CI{]} \\" in source
    assert not any("lambda" in texts[suffix] for suffix in ("md", "csv", "html"))

    tabular = (tmp_path / "out/custom-synthetic-tabular.tex").read_text()
    assert r"\usepackage{amssymb,booktabs}" in tabular and r"\begin{table}" not in tabular
    assert tabular[tabular.index(r"\begin{tabular}") :] in source
    assert r"\label{tab:own}" in render_table(COMPONENTS_TABLE | {"label": "tab:own"}, "seeds=[0]")["tex"]


def test_caption_states_tta_and_accumulation(render_table):
    rows = [{"name": "Base"}, {"name": "Flip", "overrides": ["evaluation.tta=flip"]}]
    table = {"title": "Options", "columns": TABLE["columns"], "overrides": TABLE["overrides"], "rows": rows}
    text = render_table(table, "seeds=[0]", "trainer.accumulate_grad_batches=3")["md"]
    assert ". Gradient accumulation over 3 batches, for an effective batch size of 6." in text
    assert ". Flip: Test-time augmentation: flip." in text


@pytest.mark.parametrize("chart", [{}, {"scatter": SPECIAL_NAMES[:2]}], ids=["plot", "scatter"])
def test_formats_escape_names(render_table, capsys, chart):
    texts = render_table(SPECIAL_NAMES_TABLE | chart, "seeds=[0]")
    printed = "".join(capsys.readouterr().out.split())
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(texts["md"])
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    for name in SPECIAL_NAMES:
        assert [("text", name)] in cells
        assert "".join(name.split()) in printed


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_special_characters(render_table, tmp_path):
    rows = [*SPECIAL_NAMES_TABLE["rows"], *COMPONENTS_TABLE["rows"]]
    render_table(
        SPECIAL_NAMES_TABLE | {"rows": rows, "components": COMPONENTS_TABLE["components"]}, "seeds=[0]"
    )
    characters = [*range(0x500), *range(0x1E00, 0x1F00), *range(0x2000, 0x2300)]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"
        r"\begin{document}\listoftables\input{out/custom}"
        r"\resizebox{5cm}{!}{\input{out/custom-synthetic-tabular}}"
        + "\n".join(escape_latex(chr(code)) for code in characters)
        + r"\end{document}",
        encoding="utf-8",
    )
    for _ in range(2):  # The second pass reads the list of tables back.
        command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "paper"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert result.returncode == 0, result.stdout[-1000:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colums": []}, "colums"),
        ({"pictures": -1}, "pictures"),
        ({"rows": [{"name": "Plain", "published": {"uavid": ["high"]}}]}, "published.*high"),
        ({"label": "tab:a}b"}, "label 'tab:a}b' is invalid"),
        ({"components": ["Gates", "Gates"]}, "Components must be unique"),
        ({"rows": [{"name": "Plain", "components": ["Gates"]}]}, "'Plain' has the component 'Gates'"),
        ({"rows": [{"name": "Plain", "latex": "$x"}]}, "of 'Plain' has an unmatched"),
        ({"rows": [{"name": "Plain", "latex": "5% more"}]}, "unescaped %"),
        ({"columns": [{"name": "x", "key": "val.miou", "latex": "$\tau$"}]}, "single quotes"),
        ({"reference": "Nobody"}, "not among the rows"),
        ({"rows": [{"name": "Plain"}, {"name": "Partial"}]}, "the same run"),
        ({"rows": [{"name": "Plain"}], "columns": [{"name": "x", "key": "val.mio"}]}, "val.mio"),
    ],
)
def test_build_tables_rejects_invalid_definition(render_table, change, message):
    with pytest.raises(UserError, match=message):
        render_table(TABLE | change)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("schedule=online", "vary schedule"),
        ("seed=1", "seeds="),
        ("dataset.fold=0,1", "average over all the folds"),
        ("loss.dyce=1", "loss.dyce"),
        ("loss.name=é", "two pairs of quotes"),
    ],
)
def test_build_tables_rejects_invalid_override(tiny_overrides, argument, message):
    with pytest.raises(UserError, match=message):
        build_tables("mekd/table9", [*tiny_overrides, argument], render_only=True)


def test_output_preserves_other_variants_and_edited_files(render_table, tmp_path):
    table = TABLE | {"plot": None, "rows": TABLE["rows"][:2]}
    finished = render_table(table)
    assert render_table(table, "loss.cross_entropy=2", "seeds=[5]") == finished
    assert "missing" in (tmp_path / "out/custom-2.md").read_text()
    assert "Changed" in render_table(table | {"title": "Changed"}, "logger=wandb")["md"]
    (tmp_path / "out/custom.tex").write_text("edited")
    assert render_table(table)["tex"] == "edited"
    assert (tmp_path / "out/custom-3.md").read_text() == finished["md"]


def test_output_adopts_released_table(render_table, tmp_path):
    table = TABLE | {"plot": None, "rows": TABLE["rows"][:2]}
    render_table(table)
    shutil.rmtree(tmp_path / "out/.uavseg")
    (tmp_path / "out/custom-synthetic-tabular.tex").unlink()
    assert "Changed" in render_table(table | {"title": "Changed"})["md"]


def test_caption_states_caveats_and_precisions(tiny_student_overrides, tmp_path):
    rows = [
        {
            "name": "RS3Mamba",
            "overrides": ["recipe=student_only", "student=rs3mamba", "student.pretrained=true"],
        }
    ]
    file = tmp_path / "custom.yaml"
    file.write_text(yaml.safe_dump({"title": "Custom", "rows": rows}))
    overrides = [item for item in tiny_student_overrides if not item.startswith("student")]
    tables = find_tables(str(file))
    entries = expand_tables(tables, TableRequest.parse([*overrides, "seeds=[0,1]", f"runs_dir={tmp_path}"]))[
        "custom"
    ]
    for entry, precision in zip(entries, ["float32", "bfloat16"], strict=True):
        entry.run.initialize_directory()
        metrics = {"format": 1, "protocol": {"checkpoint": "last"}, "val": {"miou": 1, "mf1": 1, "oa": 1}}
        metrics |= {
            "hardware": {"precision": precision},
            "overlap": ["Splits overlap."],
            "warnings": ["No cars."],
        }
        entry.run.metrics_file.write_text(json.dumps(metrics))
    (table,) = build_result_tables(tables["custom"], entries)
    assert "Splits overlap. No cars." in table.caption
    assert "rs3mamba from partly pretrained weights" in table.caption
    assert "float32 for RS3Mamba seed 0; bfloat16 for RS3Mamba seed 1" in table.caption


def test_output_separates_definitions_with_same_stem(tiny_overrides, tmp_path):
    for title in ("First", "Second"):
        file = tmp_path / title / "custom.yaml"
        file.parent.mkdir()
        file.write_text(yaml.safe_dump({"title": title, "rows": [{"name": "MEKD"}]}))
        build_tables(
            str(file), [*tiny_overrides, f"runs_dir={tmp_path}", f"tables_dir={tmp_path}"], render_only=True
        )
    assert (
        "First" in (tmp_path / "custom.md").read_text() and "Second" in (tmp_path / "custom-2.md").read_text()
    )
