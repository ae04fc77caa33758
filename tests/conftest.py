"""Real data where there is some, and runs small enough to train in a second."""

import atexit
import copy
import gc
import os
import signal
import subprocess
import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import torch
from hydra import compose

from tests.forking import ForkedPopen
from uavseg.config.overrides import quote_paths
from uavseg.export.tracing import trace_network
from uavseg.runs.composition import make_run, open_configs
from uavseg.runs.config_loader import CachingConfigLoader
from uavseg.sweeps.processes import TrainingJob, read_stage
from uavseg.training.job import train_stage
from uavseg.utils.console import configure_logging

pytest_plugins = ["tests.prediction"]

configure_logging()
# Tests run side by side, and thread counts affect rounding.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

TINY_STUDENT = [
    "student=timm",
    "student.backbone=test_resnet",
    "student.pretrained=false",
    "student.width=16",
]


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


def pytest_collection_finish():
    """Exclude the objects of all imported modules from garbage collection, and collect less often."""
    gc.freeze()
    atexit.register(gc.unfreeze)
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def share_config_loader():
    """No test edits the built-in configs, so all commands without ``--config-dir`` share one loader."""
    loaders = {}

    def get_loader(search_path):
        paths = tuple(element.path for element in search_path.get_path())
        if any(path.startswith("file://") for path in paths):
            return CachingConfigLoader(search_path)
        # --config-path edits a loader's search path.
        if paths not in loaders or str(loaders[paths].get_search_path()) != str(search_path):
            loaders[paths] = CachingConfigLoader(search_path)
        return loaders[paths]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uavseg.runs.composition.CachingConfigLoader", get_loader)
        yield


@pytest.fixture(scope="session", autouse=True)
def cache_entry_points():
    """Each lookup would read the metadata of every installed package."""
    find_entry_points = cache(lambda search_path, **selection: entry_points(**selection))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "uavseg.runtime.architectures.entry_points",
            lambda **selection: find_entry_points(tuple(sys.path), **selection),
        )
        yield


@pytest.fixture(scope="session", autouse=True)
def cache_tracing():
    """Trace each network once, whichever tests, commands and formats export it."""
    graphs = {}

    def trace_with_cache(network, info):
        weights = b"".join(tensor.numpy().tobytes() for tensor in network.state_dict().values())
        key = (info.architecture, str(info.options), info.mean, info.std, info.size_multiple, hash(weights))
        if key not in graphs:
            graphs[key] = trace_network(network, info)
        return copy.deepcopy(graphs[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uavseg.export.pipeline.trace_network", trace_with_cache)
        yield


@pytest.fixture
def real_data_directory():
    directory = os.environ.get("UAVSEG_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("UAVSEG_TEST_DATA names no directory")
    return Path(directory)


@pytest.fixture(scope="session")
def tiny_overrides(tmp_path_factory):
    """Overrides for a few small scenes, a tiny student and twelve steps. They suit every recipe."""
    return [
        *("dataset=synthetic", "dataset.train_scenes=4", "dataset.val_scenes=3", "dataset.size=96"),
        *TINY_STUDENT,
        *("expert.width=20", "budget=smoke", "budget.validation_images=null", "trainer.device=cpu"),
        *("trainer.precision=float32", "logger=none", f"cache_dir={tmp_path_factory.mktemp('cache')}"),
    ]


@pytest.fixture(scope="session")
def tiny_student_overrides(tiny_overrides):
    """For commands, which refuse the width of experts that a recipe does not have."""
    return [override for override in tiny_overrides if not override.startswith("expert")]


@pytest.fixture(scope="session")
def compose_run():
    def compose_overrides(*overrides):
        with open_configs():
            return make_run(compose("config", quote_paths(overrides)), quote_paths(overrides))

    return compose_overrides


@pytest.fixture
def make_tiny_run(compose_run, tiny_overrides, tmp_path):
    def make(*overrides, runs_dir="runs"):
        return compose_run(*tiny_overrides, f"runs_dir={tmp_path / runs_dir}", *overrides)

    return make


@pytest.fixture
def disable_reports(monkeypatch):
    """Drawing a report takes longer than a tiny run does."""
    monkeypatch.setattr("uavseg.training.results.render_run_page", lambda *_: "")


@pytest.fixture
def stop_after(monkeypatch):
    """Sends training a SIGTERM as it completes each of the given steps."""
    from uavseg.training.task import Task

    def set_stop_steps(*stops):
        step = Task.training_step

        def step_and_stop(task, *arguments):
            result = step(task, *arguments)
            if task.step in stops and not task.accumulated_batches:
                signal.raise_signal(signal.SIGTERM)
            return result

        monkeypatch.setattr(Task, "training_step", step_and_stop)

    return set_stop_steps


@pytest.fixture
def preload_libraries(monkeypatch):
    """Python processes that the test starts itself skip the import of PyTorch, Lightning and timm."""
    monkeypatch.setattr(subprocess, "Popen", ForkedPopen)


@pytest.fixture
def run_cli(tmp_path):
    """Runs ``uavseg`` as a user does, in a process of its own."""

    def run(*arguments, wait=True, **options):
        command_line = [sys.executable, "-m", "uavseg", *map(str, arguments)]
        options |= {"cwd": tmp_path, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return (
            subprocess.run(command_line, timeout=600, **options)
            if wait
            else subprocess.Popen(command_line, **options)
        )

    return run


@pytest.fixture
def train_jobs_in_process(monkeypatch, disable_reports):
    """Skip the start of a process for each job, which takes longer than a tiny run."""

    def run_job(job, environment, stop_file):
        train_stage(read_stage(job.settings_file))
        return 0

    monkeypatch.setattr(TrainingJob, "run", run_job)


@pytest.fixture(scope="session")
def tiny_sam_directory(tmp_path_factory):
    """A small SAM2 with random weights, in place of the download."""
    transformers = pytest.importorskip("transformers")
    backbone = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "embed_dim_per_stage": [8, 16, 32, 64],
        "blocks_per_stage": [1, 1, 2, 1],
        "global_attention_blocks": [3],
        "num_attention_heads_per_stage": [1, 1, 1, 1],
    }
    config = transformers.Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "backbone_feature_sizes": [[32, 32], [16, 16], [8, 8]],
            "fpn_hidden_size": 32,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": 128},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "dynamic_multimask_via_stability": False},
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    model_directory = tmp_path_factory.mktemp("sam2")
    transformers.Sam2Model(config).save_pretrained(model_directory)
    return model_directory
