"""A sweep through the real launcher, with stub scripts as Slurm's commands."""

import os
import subprocess
import sys

import pytest

from uavseg.errors import UserError
from uavseg.runs.plan import TrainingPlan
from uavseg.training.preflight import check_stages

# In an array of two jobs, the first is lost, and the second starts after the sweep has detected that.
SBATCH_STUB = f"""#!/bin/sh
(
  sleep 3
  export SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=1 SLURM_JOB_ID=8 SUBMITIT_EXECUTOR=slurm
  {sys.executable} -m submitit.core._submit "$(dirname "$1")/%j"
) >"$LOG_DIRECTORY/job.log" 2>&1 &
echo "Submitted batch job 7"
"""
SACCT_STUB = """#!/bin/sh
printf 'JobID|State|NodeList\\n7_0|NODE_FAIL|a\\n7_1|RUNNING|b\\n'
"""
MAIN_SCRIPT = "import submitit; submitit.Job._results_timeout_s = 0; from uavseg.cli.main import main; main()"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the stubs are shell scripts")
@pytest.mark.usefixtures("preload_libraries")
def test_sweep_survives_lost_job(tiny_student_overrides, tmp_path):
    for name, script in {"sbatch": SBATCH_STUB, "sacct": SACCT_STUB, "srun": "#!/bin/sh\n"}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    overrides = [
        *tiny_student_overrides,
        "recipe=student_only",
        "budget.steps=2",
        "seed=0,1",
        "hydra/launcher=slurm",
    ]
    environment = os.environ | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "LOG_DIRECTORY": str(tmp_path),
    }
    command = [sys.executable, "-c", MAIN_SCRIPT, "train", "-m", *overrides]
    result = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert "Traceback" not in result.stderr
    assert "7_0 ended in the state NODE_FAIL" in result.stderr
    assert "1 of 2 jobs failed" in result.stderr
    assert [line.startswith("val mIoU") for line in result.stdout.splitlines()] == [False, True]


def test_check_stages_needs_no_gpu_on_login_node(make_tiny_run):
    stages = TrainingPlan([make_tiny_run("recipe=student_only", "trainer.device=cuda:99")]).pending
    check_stages(stages, on_cluster=True)
    with pytest.raises(UserError, match="is not available"):
        check_stages(stages)
    with pytest.raises(UserError, match="no device called"):
        check_stages(TrainingPlan([make_tiny_run("trainer.device=gpu")]).pending, on_cluster=True)
