"""Python processes that start with the training libraries imported, which takes most of a short job."""

import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

# No project module is preloaded, so that a process can run an edited copy of the source.
PRELOADED_MODULES = ["torch", "pytorch_lightning", "timm", "albumentations", "numba"]


@cache
def start_fork_server():
    """Return the multiprocessing context of a running fork server."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    # PyTorch reads a job's log level on import.
    with patch.dict(os.environ, TORCH_CPP_LOG_LEVEL="ERROR"):
        multiprocessing.forkserver.ensure_running()
    return context


def run_command(arguments, streams, directory, environment, start_new_session):
    """Act as ``python -m MODULE ...`` or ``python -c CODE ...`` in a child of the fork server."""
    if start_new_session:
        os.setsid()
    for descriptor, stream in streams.items():
        os.dup2(stream.fileno(), descriptor)
        stream.close()
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    del sys.modules["tests"]
    flag, target, *sys.argv[1:] = arguments
    if flag == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        exec(target, {"__name__": "__main__"})


class ForkedPopen(subprocess.Popen):
    """Starts ``sys.executable`` commands from a fork server, and any other command as usual."""

    forked_process = None

    def __init__(self, command, **options):
        self.options = options
        super().__init__(command, **options)

    def _execute_child(self, command, *arguments):
        is_python = command[0] == sys.executable and command[1] in ("-m", "-c")
        if not is_python or sys.platform != "linux":
            return super()._execute_child(command, *arguments)
        pipes = arguments[9:15]  # The read and write ends of stdin, stdout and stderr, or -1.
        child_ends = enumerate((pipes[0], pipes[3], pipes[5]))
        streams = {number: Connection(os.dup(end)) for number, end in child_ends if end != -1}
        self.forked_process = start_fork_server().Process(
            target=run_command,
            args=(
                list(map(str, command[1:])),
                streams,
                self.options.get("cwd") or Path.cwd(),
                dict(self.options.get("env") or os.environ),
                self.options.get("start_new_session"),
            ),
        )
        self.forked_process.start()
        self.pid = self.forked_process.pid
        for stream in streams.values():
            stream.close()
        return self._close_pipe_fds(*pipes)

    def poll(self):
        if self.forked_process is None:
            return super().poll()
        self.returncode = self.forked_process.exitcode
        return self.returncode

    def wait(self, timeout=None):
        if self.forked_process is None:
            return super().wait(timeout)
        self.forked_process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode
