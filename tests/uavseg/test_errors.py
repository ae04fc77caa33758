import errno
import os
import signal

import pytest
import torch

from uavseg.errors import INTERRUPTED_EXIT_CODE, handle_cli_errors
from uavseg.utils.files import read_json, write_json


@pytest.fixture
def get_exit_code():
    """A function that calls an action as a command would, and returns the argument of ``sys.exit``."""

    def run_action(action):
        with pytest.raises(SystemExit) as exit_info, handle_cli_errors():
            action()
        return exit_info.value.code

    previous_handler = signal.getsignal(signal.SIGTERM)
    yield run_action
    signal.signal(signal.SIGTERM, previous_handler)


def test_handle_cli_errors_treats_sigterm_as_interrupt(get_exit_code, capsys):
    assert get_exit_code(lambda: signal.raise_signal(signal.SIGTERM)) == INTERRUPTED_EXIT_CODE
    assert capsys.readouterr().err == "Stopped.\n"


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EDQUOT, errno.EFBIG])
def test_failed_write_names_and_preserves_file(get_exit_code, tmp_path, monkeypatch, error_code):
    def raise_disk_full(_):
        raise OSError(error_code, "No space")

    file = tmp_path / "metrics.json"
    write_json(file, {"format": 1})
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert get_exit_code(lambda: write_json(file, {})).startswith(f"Error: {file}: No space. Free some space")
    assert list(tmp_path.iterdir()) == [file]
    assert read_json(file, 1) == {"format": 1}


def test_failed_write_names_conflicting_directory(get_exit_code, tmp_path):
    directory = tmp_path / "table.json"
    directory.mkdir()
    assert get_exit_code(lambda: write_json(directory, {})).startswith(f"Error: {directory}: ")


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"format": "1"}', '{"format": null}'])
def test_failed_read_names_malformed_json(get_exit_code, tmp_path, content):
    file = tmp_path / "run.json"
    file.write_text(content)
    assert get_exit_code(lambda: read_json(file, 1)).startswith(f"Error: {file} is damaged")


@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_handle_cli_errors_reports_out_of_memory(get_exit_code, allocate):
    assert "lower budget.batch" in get_exit_code(lambda: allocate(2**58))


def test_handle_cli_errors_propagates_bugs(get_exit_code):
    with pytest.raises(ZeroDivisionError):
        get_exit_code(lambda: 1 / 0)
