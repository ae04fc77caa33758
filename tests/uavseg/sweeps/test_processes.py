"""Job processes."""

import os

import pytest

from uavseg.sweeps.processes import TrainingJob


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_job_logs_kill_signal(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.kill(os.getpid(), 9)")
    job = TrainingJob("1/1", tmp_path / "job.json", tmp_path / "job.log")
    assert job.run({"PYTHONPATH": str(tmp_path)}, tmp_path / "stop") == -9
    assert job.log_file.read_text().startswith("Killed by signal 9")
