"""``uavseg train -m``: searches, plans and job labels. Jobs write scores instead of training."""

import json
import math
import re
from pathlib import Path

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage

from uavseg.cli.train import run_hydra
from uavseg.config.overrides import parse_override
from uavseg.errors import JobsFailedError, RunInterruptedError, UserError
from uavseg.runs.datasets import FingerprintedIndex
from uavseg.runs.plan import TrainingPlan
from uavseg.runs.run import Run
from uavseg.sweeps.multirun import compose_sweep_run
from uavseg.sweeps.processes import TrainingJob
from uavseg.sweeps.search_space import SearchSpace
from uavseg.sweeps.study import sample_trial
from uavseg.utils.files import write_json

SEARCH = ["-m", "hydra/sweeper=optuna"]
DICE_RANGE = "loss.dice=interval(0,1)"


class FakeJobs:
    """Gives each run its ``loss.dice`` as val mIoU, and the complement as val mF1 and test mIoU."""

    def __init__(self):
        self.labels = []
        self.failures = {}
        self.interrupted_index = None

    def run(self, job, stop_file):
        content = json.loads(job.settings_file.read_bytes())
        stage = Run(content["values"], FingerprintedIndex.open(content["values"]), content["warmup"])
        index = len(self.labels)
        self.labels.append(job.label.partition(" ")[2])
        stage.initialize_directory()
        if index == self.interrupted_index:
            stop_file.touch()
        elif index in self.failures:
            job.log_file.write_text(self.failures[index])
        else:
            dice = stage.config.loss.dice
            scores = {"val": {"miou": dice, "mf1": 1 - dice, "oa": 0}, "test": {"miou": 1 - dice}}
            (stage.checkpoint_file if stage.is_warmup else stage.model_file).touch()
            metadata = {"format": 1, "protocol": {"seed": 0}, "overlap": [], "warnings": []}
            write_json(stage.metrics_file, metadata | scores)
        return 0


@pytest.fixture(scope="module")
def compose_once():
    """Composing takes longer than the rest of a trial, and a run keeps its state on disk."""
    compositions = {}

    def compose_cached(overrides, launcher):
        key = frozenset(overrides)
        if key not in compositions:
            compositions[key] = compose_sweep_run(overrides, launcher)
        return compositions[key]

    return compose_cached


@pytest.fixture
def jobs(monkeypatch, tmp_path, compose_once):
    jobs = FakeJobs()
    for module in ("search", "multirun"):
        monkeypatch.setattr(f"uavseg.sweeps.{module}.compose_sweep_run", compose_once)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TrainingJob, "run", lambda job, _, stop_file: jobs.run(job, stop_file))
    monkeypatch.setattr("uavseg.training.preflight.check_stages", lambda *_, **__: None)
    return jobs


@pytest.fixture
def run_train(tiny_student_overrides, jobs, capsys):
    def run_command(*arguments):
        run_hydra([*tiny_student_overrides, *arguments])
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def run_search(run_train):
    def run_command(trial_count, *arguments):
        return run_train(*SEARCH, "recipe=student_only", f"hydra.sweeper.n_trials={trial_count}", *arguments)

    return run_command


def load_study():
    (path,) = Path("runs/searches").iterdir()
    return optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(path))))


def test_search_resumes_extends_and_prints_best_trial(run_search, jobs):
    jobs.interrupted_index = 1
    with pytest.raises(RunInterruptedError):
        run_search(2, DICE_RANGE)
    output = run_search(3, DICE_RANGE)
    assert [label.partition(",")[0] for label in jobs.labels] == ["trial 0", "trial 1", "trial 1", "trial 2"]
    assert jobs.labels[1] == jobs.labels[2]
    values = [trial.params["loss.dice"] for trial in load_study().trials]
    assert len(set(values)) == 3
    assert load_study().best_value == max(values)
    assert f"Overrides: loss.dice={max(values)}\nRun: runs/" in output


def test_search_continues_after_failure_and_retries_unless_diverged(run_search, jobs):
    jobs.failures = {0: "Error: loss/dice became infinite or NaN at step 1.", 1: "Killed by signal 9"}
    with pytest.raises(JobsFailedError, match=r"All 2 trials failed.*infinite or NaN"):
        run_search(2, DICE_RANGE, "hydra.sweeper.n_jobs=2")
    assert "Best of 2 trials (1 failed): trial 1" in run_search(2, DICE_RANGE)
    assert len(jobs.labels) == 3


def test_search_reuses_runs_and_maximizes_selected_objective(run_search, run_train, jobs):
    run_train("-m", "recipe=student_only", "loss.dice=0.3,0.7")
    arguments = ["loss.dice=0.3,0.7,x", "hydra.sweeper.objective=mf1", "hydra.sweeper.sampler=random"]
    output = run_search(4, *arguments, "hydra.sweeper.seed=1", "hydra.sweeper.study_name=dice")
    assert jobs.labels == ["loss.dice=0.3", "loss.dice=0.7"]
    assert re.search(r"failed  trial \d, loss.dice=x\n", output)
    assert "val mf1 70.00\nOverrides: loss.dice=0.3\n" in output
    with pytest.raises(UserError, match=r"dice\.log stores a search with other sampler settings"):
        run_search(4, *arguments, "hydra.sweeper.study_name=dice")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (SEARCH, "nothing to search"),
        ([*SEARCH, "recipe=student_only", DICE_RANGE, "hydra.sweeper.objective=test.miou"], "never on test"),
        ([*SEARCH, "loss.dice=tag(log,interval(0,1))"], "cannot be searched"),
        ([*SEARCH, "loss.dcie=interval(0,1)"], "no setting 'loss.dcie'"),
        (["-m", DICE_RANGE], "Add hydra/sweeper=optuna"),
        (["hydra/sweeper=optuna"], "Add -m"),
        (["-m", "trainer.num_nodes=2"], "requires hydra/launcher=slurm"),
        (["-sc", "install=bash"], "does not support Hydra's --shell-completion"),
        (["--experimental-rerun=config.pickle"], "does not support Hydra's --experimental-rerun"),
    ],
)
def test_train_refuses_invalid_sweep(run_train, arguments, message):
    with pytest.raises(UserError, match=message):
        run_train(*arguments)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("tag(log,interval(1e-4,1e-2))", FloatDistribution(1e-4, 1e-2, log=True)),
        ("int(interval(1,5))", IntDistribution(1, 5)),
        ("range(32,128,32)", IntDistribution(32, 96, step=32)),
        ("range(0,1,0.25)", FloatDistribution(0, 0.75, step=0.25)),
        ("[1,2],'a,b',null", CategoricalDistribution(["'a,b'", "[1,2]", "null"])),
    ],
)
def test_search_space_translates_sweep_syntax(expression, expected):
    assert SearchSpace.parse([parse_override(f"+key={expression}")]).distributions == {"+key": expected}


def test_sample_trial_avoids_failed_region():
    space = SearchSpace([], {"x": FloatDistribution(0, 1)})
    trials = []
    for seed in range(30):
        trial = sample_trial(space, trials, optuna.samplers.TPESampler(seed=seed))
        if trial.params["x"] > 0.5:
            trial.error = "diverged"
        else:
            trial.value = math.exp(-abs(trial.params["x"] - 0.2))
        trials.append(trial)
    assert sum(trial.error is not None for trial in trials[10:]) <= 4


def test_sweep_labels_shared_warmup(run_train, jobs):
    run_train("-m", "expert.width=20", "loss.distill.logit=1,2")
    labels = ["loss.distill.logit=1", "loss.distill.logit=2"]
    assert jobs.labels == [f"warm-up of {labels[0]} and 1 more", *labels]


def test_plan_labels_stages_by_row_and_seed(make_tiny_run):
    run = make_tiny_run(
        "logger.group=KD", "recipe=student_only", "loss=kd", "teacher=['recipe=mekd']", "seed=3"
    )
    labels = TrainingPlan([run]).stage_labels
    assert labels[run.key] == "KD, seed 3"
    assert labels[run.teacher.warmup.key] == "warm-up of teacher of KD, seed 3"


@pytest.mark.parametrize(
    ("arguments", "job_count"),
    [([], 1), (["-m", "loss.dice=0.3,0.7"], 2), ([*SEARCH, DICE_RANGE, "hydra.sweeper.n_trials=2"], 2)],
)
def test_train_plan_estimates_without_training(run_train, arguments, job_count):
    output = run_train("--plan", "recipe=student_only", *arguments)
    assert f"Left: {job_count} job(s) of {12 * job_count} steps. Time estimate: " in output
    assert re.search(r"Peak memory of a job: about [\d.]+ GiB", output)
    assert not Path("runs").exists()
