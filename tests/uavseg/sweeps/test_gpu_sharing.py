"""Several jobs on a GPU, with stand-ins for the devices and the job processes."""

import math
import threading
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch

from uavseg.errors import INTERRUPTED_EXIT_CODE, JobsFailedError
from uavseg.runs.plan import TrainingPlan
from uavseg.sweeps import memory_probe, resources
from uavseg.sweeps.gpu_sharing import SHARED_GPU_FILE, GpuJob, GpuScheduler, SharedGpu
from uavseg.sweeps.launcher import open_launcher
from uavseg.sweeps.processes import TrainingJob
from uavseg.sweeps.scheduler import launch
from uavseg.tables.definition import find_tables
from uavseg.tables.expansion import TableRequest, expand_tables
from uavseg.tables.timing import list_timed_keys, remove_shared_time

GIB = 2**30
OUT_OF_MEMORY = "Error: There is not enough memory (CUDA out of memory).\n"


class FakeJobs:
    """Each attempt ends with the next of its job's ``outcomes``, or else successfully."""

    def __init__(self):
        self.outcomes = defaultdict(list)
        self.environments = {}
        self.attempts = []

    def run(self, job, environment, stop_file):
        self.attempts.append(job.label)
        self.environments[job.label] = environment
        status, message = self.outcomes[job.label].pop(0) if self.outcomes[job.label] else (0, "")
        job.log_file.parent.mkdir(parents=True, exist_ok=True)
        job.log_file.write_text(message)
        if status == INTERRUPTED_EXIT_CODE:
            stop_file.touch()
        return status


@pytest.fixture
def fake_jobs(monkeypatch):
    jobs = FakeJobs()
    monkeypatch.setattr(TrainingJob, "run", lambda *arguments: jobs.run(*arguments))
    return jobs


@pytest.fixture
def schedule(fake_jobs, tmp_path):
    def run_jobs(peaks, gpus):
        """Return the jobs by label, and the labels of those that shared a GPU."""
        jobs = {
            label: GpuJob(TrainingJob(label, tmp_path / label, tmp_path / f"{label}.log"), peak)
            for label, peak in peaks.items()
        }
        shared_labels = set()
        GpuScheduler(gpus, tmp_path / "stop", lambda job: shared_labels.add(job.label)).run_jobs(
            list(jobs.values())
        )
        return jobs, shared_labels

    return run_jobs


@pytest.mark.parametrize(("memory", "max_job_count", "expected"), [(10, 8, 3), (100, 2, 2), (2, 8, 1)])
def test_scheduler_respects_memory_and_job_limit(schedule, fake_jobs, memory, max_job_count, expected):
    jobs, _ = schedule(dict.fromkeys("abcdef", 3), [SharedGpu({}, memory, max_job_count)])
    assert sorted(fake_jobs.attempts) == list("abcdef")
    assert max(job.peak_job_count for job in jobs.values()) == expected


def test_scheduler_runs_jobs_concurrently(schedule, monkeypatch):
    barrier = threading.Barrier(3, timeout=60)
    monkeypatch.setattr(TrainingJob, "run", lambda *_: 0 * barrier.wait())
    schedule(dict.fromkeys("abc", 1), [SharedGpu({}, 3, 3)])
    assert not barrier.broken


def test_scheduler_runs_unmeasured_job_alone(schedule):
    _, shared_labels = schedule({"a": 1, "b": math.inf, "c": 1}, [SharedGpu({}, 10, 8)])
    assert shared_labels == {"a", "c"}


def test_scheduler_balances_gpus(schedule, fake_jobs):
    schedule(dict.fromkeys("abcd", 1), [SharedGpu({"GPU": name}, 10, 8) for name in "01"])
    assert [fake_jobs.environments[label]["GPU"] for label in "abcd"] == list("0101")


@pytest.mark.parametrize(
    "outcome", [(1, OUT_OF_MEMORY), (1, "CUBLAS_STATUS_ALLOC_FAILED"), (-9, "Killed by signal 9")]
)
def test_scheduler_retries_job_with_fewer_neighbors(schedule, fake_jobs, outcome):
    fake_jobs.outcomes["a"] = [outcome]
    gpu = SharedGpu({}, 10, 4)
    jobs, _ = schedule(dict.fromkeys("abcdefgh", 1), [gpu])
    assert sorted(fake_jobs.attempts) == list("aabcdefgh")
    assert jobs["a"].peak_job_count <= 2
    assert gpu.max_job_count == 3


def test_scheduler_gives_up_only_after_attempt_alone(schedule, fake_jobs):
    fake_jobs.outcomes["a"] = [(1, OUT_OF_MEMORY)] * 10
    fake_jobs.outcomes["b"] = [(1, "Error: loss/total is nan at step 3.")] * 10
    jobs, _ = schedule(dict.fromkeys("abcd", 1), [SharedGpu({}, 10, 4)])
    assert fake_jobs.attempts.count("a") in (2, 3)
    assert jobs["a"].peak_job_count == 1
    assert fake_jobs.attempts.count("b") == 1


def test_scheduler_starts_no_job_after_stop(schedule, fake_jobs):
    fake_jobs.outcomes["a"] = [(INTERRUPTED_EXIT_CODE, "")]
    schedule(dict.fromkeys("abc", 1), [SharedGpu({}, 10, 1)])
    assert fake_jobs.attempts == ["a"]


@pytest.fixture
def fake_gpus(monkeypatch):
    """A host with 16 cores, 128 GiB and two GPUs of 80 GiB, of which 40 are free."""
    for name in (*resources.THREAD_VARIABLES, "TORCHINDUCTOR_COMPILE_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr(resources, "select_device", lambda _: torch.device("cuda"))
    cuda = SimpleNamespace(
        device_count=lambda: 2,
        get_device_properties=lambda _: SimpleNamespace(uuid="0", total_memory=80 * GIB),
    )
    monkeypatch.setattr(resources, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(resources, "joblib", SimpleNamespace(cpu_count=lambda: 16))
    host = SimpleNamespace(total=128 * GIB)
    monkeypatch.setattr(resources, "psutil", SimpleNamespace(virtual_memory=lambda: host))
    commands = SimpleNamespace(check_output=lambda *_, **__: b"40960\n", DEVNULL=None)
    monkeypatch.setattr(resources, "subprocess", commands)
    return host


@pytest.mark.parametrize(
    ("overrides", "host_gibibytes", "expected"),
    [
        ([], 128, {None: 8}),
        ([], 12, {None: 3}),
        (["hydra/launcher=joblib"], 128, {"5": 4, "7": 4}),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=3"], 128, {"5": 2, "7": 1}),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=1"], 128, {"5": 1}),
        (["trainer.devices=2"], 128, {}),
    ],
)
def test_launcher_limits_jobs_per_gpu(make_tiny_run, fake_gpus, overrides, host_gibibytes, expected):
    fake_gpus.total = host_gibibytes * GIB
    config = make_tiny_run(*(item for item in overrides if not item.startswith("hydra"))).config
    with open_launcher(["dataset=synthetic", *overrides]) as launcher:
        gpus = launcher.find_shared_gpus([config] * 8)
    assert {gpu.environment.get("CUDA_VISIBLE_DEVICES"): gpu.max_job_count for gpu in gpus} == expected
    assert all(gpu.memory_bytes == 36 * GIB for gpu in gpus)


def test_launch_shares_gpu_except_for_timed_table(
    tiny_student_overrides, make_tiny_run, fake_gpus, fake_jobs, tmp_path, monkeypatch
):
    table_file = tmp_path / "timed.yaml"
    table_file.write_text("{title: T, columns: [{name: Time, key: train_seconds}], rows: [{name: A}]}")
    overrides = [*tiny_student_overrides, "recipe=student_only", f"runs_dir={tmp_path}"]
    definitions = find_tables(str(table_file))
    entries = expand_tables(definitions, TableRequest.parse([*overrides, "seeds=[0,1]"]))
    runs = [entry.run for entry in entries["timed"]]
    runs += [make_tiny_run("recipe=student_only", f"seed={seed}") for seed in (2, 3)]
    probes = []

    def run_probe(command, **_):
        probes.append(command)
        memory_probe.fill_cache(command[3:])

    monkeypatch.setattr(memory_probe, "subprocess", SimpleNamespace(run=run_probe))
    with open_launcher([*overrides, "+hydra.job.env_set.NAME=value"]) as launcher:
        for _ in range(2):
            with pytest.raises(JobsFailedError):  # The stand-ins write no results.
                launch(TrainingPlan(runs), launcher, list_timed_keys(definitions, entries))

    assert len(probes) <= 1, "The measurement is cached"
    assert [(run.directory / SHARED_GPU_FILE).exists() for run in runs] == [False, False, True, True]
    for run, expected in ((runs[0], 5), (runs[2], None)):
        remove_shared_time(run, metrics := {"train_seconds": 5})
        assert metrics == {"train_seconds": expected}
    # The compile cache's directory is inherited, and the thread count in its keys is constant.
    for environment in fake_jobs.environments.values():
        assert environment["OMP_NUM_THREADS"] == "2"
        assert not any("CACHE" in name for name in environment)
        assert environment["NAME"] == "value"
