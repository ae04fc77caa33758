"""``trainer.num_nodes``, with local processes as the nodes."""

import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from uavseg.errors import UserError
from uavseg.sweeps.processes import TrainingJob
from uavseg.sweeps.single_run import train_run
from uavseg.sweeps.slurm import get_node_environment
from uavseg.training.job import train_stage
from uavseg.training.nodes import NODE_VARIABLES

LOOPBACK_ENVIRONMENT = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
@pytest.mark.usefixtures("preload_libraries")
def test_job_trains_on_two_nodes(make_tiny_run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        environment = LOOPBACK_ENVIRONMENT | {"MASTER_PORT": str(server.getsockname()[1])}
    warmup = make_tiny_run("budget.steps=4", "budget.batch=4", "trainer.num_nodes=2").warmup
    warmup.prepare_data()
    primary_job = TrainingJob.from_stage(warmup, "warm-up", tmp_path)
    jobs = {"0": primary_job, "1": primary_job.for_node("1")}

    def run_node(rank):
        status = jobs[rank].run(environment | {"NODE_RANK": rank}, tmp_path / "stop")
        return status, warmup.is_finished

    with ThreadPoolExecutor() as executor:
        outcomes = list(executor.map(run_node, jobs))
    log, secondary_log = [job.log_file.read_text(encoding="utf-8") for job in jobs.values()]
    assert outcomes == [(0, True), (0, True)], log + secondary_log
    assert "Step 1" in log and "Step 1" not in secondary_log
    assert warmup.read_metrics()["hardware"]["devices"] == 2


@pytest.mark.parametrize(
    ("rank", "message"),
    [("", "requires the environment variables NODE_RANK\\."), ("2", "NODE_RANK=2 is invalid")],
)
def test_train_run_refuses_invalid_node_rank(make_tiny_run, monkeypatch, rank, message):
    for name, value in zip(NODE_VARIABLES, (rank, "127.0.0.1", "29500"), strict=True):
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message):
        train_run(make_tiny_run("trainer.num_nodes=2", "budget.batch=4"))


def test_secondary_node_times_out_without_writing(make_tiny_run, monkeypatch):
    for name, value in zip(NODE_VARIABLES, ("1", "127.0.0.1", "29500"), strict=True):
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("uavseg.training.nodes.NODE_TIMEOUT_SECONDS", 0)
    run = make_tiny_run("recipe=student_only", "trainer.num_nodes=2", "budget.batch=4")
    with pytest.raises(UserError, match="Node 0 did not start"):
        train_stage(run)
    assert not run.config.runs_dir.exists()


def test_get_node_environment_translates_slurm_variables(monkeypatch):
    variables = {"JOB_ID": "12345", "JOB_NUM_NODES": "2", "NODEID": "1", "JOB_NODELIST": "gpu[07-08]"}
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.delenv("MASTER_PORT", raising=False)
    assert get_node_environment() == {"NODE_RANK": "1", "MASTER_ADDR": "gpu07", "MASTER_PORT": "22345"}
