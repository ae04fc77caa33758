import shutil

import pytest

from uavseg.errors import UserError
from uavseg.runs.identity import hash_settings, select_hashed_settings


@pytest.mark.parametrize(
    "override",
    [
        *("logger=wandb", "trainer.workers=3", "trainer.device=auto", "tables_dir=elsewhere", "stale=reuse"),
        *("loss.dice=0.50", "loss.distill.logit=1", "schedule.learning_rate=0.0004"),
    ],
)
def test_neutral_setting_keeps_run_name(make_tiny_run, override):
    assert make_tiny_run(override).key == make_tiny_run().key


@pytest.mark.parametrize(
    ("override", "shares_warmup"),
    [
        ("seed=1", False),
        ("loss.dice=0.3", False),
        ("budget.steps=13", False),
        ("dataset.seed=1", False),
        ("expert=mamba", False),
        ("loss.distill.gates=false", True),
        ("schedule=online", True),
        ("schedule.distill.uncertainty_delay=0.1", True),
    ],
)
def test_result_setting_changes_run_name(make_tiny_run, override, shares_warmup):
    changed = make_tiny_run(override)
    default_run = make_tiny_run()
    assert changed.key != default_run.key
    assert (changed.warmup.key == default_run.warmup.key) == shares_warmup


def test_dataset_is_hashed_by_content(compose_run, tiny_overrides, make_tiny_run, tmp_path):
    samples = make_tiny_run().dataset.index.splits
    for location in ("here", "vol (1), données", "edited"):
        for split, split_samples in samples.items():
            for kind, files in {
                "images": [s.image for s in split_samples],
                "masks": [s.mask for s in split_samples],
            }.items():
                (tmp_path / location / split / kind).mkdir(parents=True)
                for file in files:
                    shutil.copy(file, tmp_path / location / split / kind)
        names = make_tiny_run().dataset.index.classes.names
        rows = ["name,id", *(f"{name},{index}" for index, name in enumerate(names))]
        (tmp_path / location / "classes.csv").write_text("\n".join(rows))
    first, second, *_ = sorted((tmp_path / "edited/train/masks").iterdir())
    shutil.copy(first, second)
    original_key, copied_key, edited_key = (
        compose_run("dataset=folder", f"dataset.root={tmp_path / location}", tiny_overrides[-1]).key
        for location in ("here", "vol (1), données", "edited")
    )
    assert original_key == copied_key != edited_key


def test_default_runs_keep_their_names(compose_run, tiny_overrides):
    """If this fails, every user's finished runs would train again. See UNHASHED_DEFAULTS."""
    keys = [
        hash_settings(
            select_hashed_settings(
                compose_run(*tiny_overrides[:4], tiny_overrides[-1], recipe).values, "data", warmup=False
            )
        )
        for recipe in ("recipe=mekd", "recipe=student_only")
    ]
    assert keys == ["30e8e349b9a1", "50e6fda38077"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("loss.distil.logit=0", "no setting 'loss.distil.logit'"),
        ("budget.steps=many", "budget.steps"),
        ("budget.crop=100", "multiple of 32, such as 96"),
        ("student=stdc3", "stdc2"),
        ("student.init=nowhere", "does not exist"),
    ],
)
def test_invalid_setting_is_named(make_tiny_run, override, message):
    with pytest.raises(UserError, match=message):
        make_tiny_run(override).key  # noqa: B018
