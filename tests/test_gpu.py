"""Every network and every method trains on a GPU, and the resulting model's GPU logits match the CPU's."""

from importlib.resources import files

import numpy as np
import pytest
import torch

import uavseg
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.serialization import read_model
from uavseg.sweeps.single_run import train_run

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("disable_reports")]

DEVICE = "cuda"
GPU_OVERRIDES = [f"trainer.device={DEVICE}", "trainer.precision=auto", "trainer.workers=0", "budget.steps=8"]
STUDENTS = {file.name.removesuffix(".yaml") for file in (files("uavseg.conf") / "student").iterdir()}
DETECTION_STUDENTS = {"thindyunet", "thindyunet_regular", "realtime", "unet", "pspnet", "pan", "transunet"}
DINOV2_TEACHER = "teacher=['student=dinov2','student.layers=[1]']"
STUDENT_TEACHER = "teacher=['recipe=student_only']"


def assert_gpu_matches_cpu(file):
    """The first call is eager, the second captures a CUDA graph, and the third only replays it."""
    engine = uavseg.load(file, device=DEVICE).engine
    network, info = read_model(file)
    reference_engine = TorchEngine(network, info, "cpu", torch.float32)
    for tiles in np.random.default_rng(0).integers(0, 256, (3, 1, 64, 96, 3), dtype=np.uint8):
        expected = reference_engine(tiles)
        assert np.linalg.norm(engine(tiles) - expected) < 0.1 * np.linalg.norm(expected)
    assert len(engine.forward.graphs) == 1


@pytest.mark.parametrize("name", sorted(STUDENTS - {"custom", "timm"}))
def test_network_trains_on_gpu(name, compose_run, tiny_overrides, tmp_path):
    base_overrides = [override for override in tiny_overrides if not override.startswith("student")]
    recipe = "realtime" if name in DETECTION_STUDENTS else "student_only"
    recipe = "video" if name == "video" else recipe
    run = compose_run(
        *base_overrides, *GPU_OVERRIDES, f"recipe={recipe}", f"student={name}", f"runs_dir={tmp_path}"
    )
    train_run(run)
    assert_gpu_matches_cpu(run.model_file)


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"loss={name}", STUDENT_TEACHER] for name in ("kd", "cwd", "cirkd", "bpkd", "brd")),
        *([f"schedule={name}"] for name in ("two_stage", "online", "direct")),
        *([f"expert=transformer_{name}"] for name in ("attention", "dilated")),
        ["recipe=foundation", DINOV2_TEACHER],
        ["recipe=finetune", DINOV2_TEACHER, "dataset.labeled_share=0.5"],
    ],
    ids=" ".join,
)
def test_method_trains_on_gpu(overrides, make_tiny_run):
    run = make_tiny_run(*GPU_OVERRIDES, *overrides)
    train_run(run)
    assert_gpu_matches_cpu(run.model_file)


def test_thindyunet_recipe_trains_on_gpu(compose_run, tiny_overrides, tmp_path):
    base_overrides = [override for override in tiny_overrides if not override.startswith("student")]
    run = compose_run(*base_overrides, *GPU_OVERRIDES, "recipe=thindyunet", f"runs_dir={tmp_path}")
    train_run(run)
    assert_gpu_matches_cpu(run.model_file)
