import pytest
import yaml
from hydra import compose

from uavseg.errors import UserError
from uavseg.runs.composition import make_run, open_configs
from uavseg.runs.unused_settings import check_overrides_used, find_unused_overrides
from uavseg.tables.definition import find_tables
from uavseg.tables.expansion import TableRequest, expand_tables

TEACHER = "teacher=['recipe=student_only']"


@pytest.fixture
def check_jobs(tiny_overrides):
    def check(*jobs, config_dir=None):
        unused = []
        with open_configs(config_dir):
            for job in jobs:
                overrides = [*tiny_overrides[:4], tiny_overrides[-1], *job.split()]
                config = compose("config", overrides)
                unused.append(find_unused_overrides(config, make_run(config, overrides), overrides))
        check_overrides_used(unused)
        return unused

    return check


@pytest.mark.parametrize(
    ("job", "key"),
    [
        ("recipe=student_only +schedule.optimizer=sgd", "schedule.optimizer"),
        ("recipe=student_only +schedule.ema=0.99", "schedule.ema"),
        ("recipe=student_only +loss.focal=2", "loss.focal"),
        ("+loss.distill.extra=2", "loss.distill.extra"),
        ("+expert.heads=2", "expert.heads"),
        ("recipe=realtime +loss.focal=2", "loss.focal"),
        ("recipe=student_only +recipe.epochs=2", "recipe.epochs"),
        ("recipe.steps=100 budget=quick", "recipe.steps"),
        ("recipe=thindyunet recipe.epochs=2 budget=smoke", "recipe.epochs"),
        (f"loss=mekd {TEACHER}", "teacher"),
        ("recipe=student_only expert=mamba", "expert"),
        ("recipe=student_only expert=dinov2", "expert"),
        ("recipe=student_only expert.width=20", "expert.width"),
        ("recipe=student_only schedule=plateau", "schedule"),
        ("loss=supervised schedule.distill.ramp=0.1", "schedule.distill.ramp"),
        ("schedule=warmup_only loss.distill.logit=2", "loss.distill.logit"),
        ("recipe=student_only +dataset.unlabeled=val", "dataset.unlabeled"),
        (f"recipe=finetune {TEACHER}", "teacher"),
        ("recipe=finetune teacher=null dataset.unlabeled=val", "dataset.unlabeled"),
        ("recipe=foundation dataset.unlabeled=val loss.distill.logit=0", "loss.distill.logit"),
        ("recipe=realtime evaluation.tile=2048", "evaluation.tile"),
        ("loss=kd teacher=['recipe=student_only','expert.width=8']", "expert.width"),
    ],
)
def test_unread_setting_is_refused(check_jobs, job, key):
    with pytest.raises(UserError, match=rf"Nothing reads the setting {key}\b"):
        check_jobs(job)


@pytest.mark.parametrize(
    "jobs",
    [
        ["recipe.steps=100 expert=mamba expert.width=20 schedule=online"],
        ["recipe=thindyunet recipe.epochs=2 schedule.patience=3"],
        ["recipe=realtime recipe.crop=96 loss.specks=0"],
        [f"loss=kd {TEACHER} loss.distiller.temperature=2"],
        ["recipe=foundation dataset.unlabeled=val loss.footage.share=0.5"],
        ["expert=dinov2 student=resnet18"],
        ["loss=supervised expert=none schedule=single_stage"],
        ["recipe=student_only expert.width=20", "recipe=mekd expert.width=20"],
    ],
)
def test_setting_read_by_one_job_is_accepted(check_jobs, jobs):
    assert not any(check_jobs(*jobs)[-1].values())


def test_user_task_key_counts_if_named_in_source(check_jobs, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "focal_loss.py").write_text(
        "class Task:\n    def read(self): return self.config.loss['focal']\n"
    )
    job = "recipe=student_only loss.task=focal_loss.Task +loss.focal=2"
    assert check_jobs(job)[0]["loss.focal"] is None
    with pytest.raises(UserError, match=r"loss\.gamma"):
        check_jobs(f"{job} +loss.gamma=1")


def test_misspelled_key_in_user_yaml_is_refused(check_jobs, tmp_path):
    (tmp_path / "loss").mkdir()
    settings = {"name": "mine", "task": "mekd.supervised.SupervisedTask", "cross_entropy": 1, "dice": 1}
    (tmp_path / "loss/mine.yaml").write_text(yaml.safe_dump(settings | {"class_smoothing": 1.02, "dyce": 2}))
    with pytest.raises(UserError, match=r"loss\.dyce"):
        check_jobs("recipe=student_only loss=mine", config_dir=tmp_path)


def test_table_row_must_read_its_overrides(tiny_overrides, tmp_path):
    rows = [{"name": "MEKD"}, {"name": "Alone", "overrides": ["recipe=student_only", "expert.density=false"]}]
    (tmp_path / "own.yaml").write_text(yaml.safe_dump({"title": "Own", "rows": rows}))
    with pytest.raises(UserError, match=r"expert\.density"):
        expand_tables(find_tables(str(tmp_path / "own.yaml")), TableRequest.parse(tiny_overrides))
