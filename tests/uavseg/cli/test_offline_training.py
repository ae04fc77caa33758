import os
import re
from pathlib import Path

import pytest

# As sitecustomize.py, this logs and blocks every connection or lookup other than to localhost.
NETWORK_GUARD = """
import sys

def block_network(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("localhost", "127.0.0.1"):
        print("Network:", event, host, file=sys.stderr)
        raise OSError("refused")

sys.addaudithook(block_network)
"""


EXPECTED_LINE_PATTERN = (
    r"Time estimate: |"
    r"(Warm-up|Run): |Small objects are |Step \d+, val |(Warm-up|Training), loss |Warning: no training mask"
    r"|Warning: No scored label of val"
)


@pytest.mark.slow
def test_train_is_offline_quiet_and_does_not_leak_api_key(
    run_cli, tiny_overrides, tmp_path, tmp_path_factory
):
    site_directory = tmp_path_factory.mktemp("site")
    api_key = "0123456789abcdef" * 2 + "01234567"
    (site_directory / "sitecustomize.py").write_text(NETWORK_GUARD)
    # These variables disable telemetry in the test process. The command must set them itself.
    environment = {name: os.environ[name] for name in os.environ if not re.match("WANDB|NO_ALBU|ORT_", name)}
    environment |= {
        "PYTHONPATH": str(site_directory),
        "WANDB_API_KEY": api_key,
        "WANDB_CACHE_DIR": str(tmp_path),
    }
    overrides = ["logger=wandb", "budget.steps=3", f"+hydra.job.env_set.WANDB_API_KEY={api_key}"]
    result = run_cli("train", *tiny_overrides, *overrides, env=environment)
    assert result.returncode == 0, result.stderr
    assert [line for line in result.stderr.splitlines() if not re.match(EXPECTED_LINE_PATTERN, line)] == []
    output_files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert {".wandb", ".html", ".yaml", ".log"} < {file.suffix for file in output_files}
    assert [file for file in output_files if api_key.encode() in file.read_bytes()] == []
    assert api_key not in result.stdout
    assert Path(tmp_path, result.stdout.split()[-1]).is_file()
