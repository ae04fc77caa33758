"""Packs a small file of each stored format, as the installed release writes it: ``make.py VERSION.zip``.

Run it once for each release that changes a format, and keep the older archives.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
import zipfile
import zlib
from contextlib import chdir, suppress
from importlib.resources import files
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm.models
import torch
from hydra import compose, initialize_config_module

import uavseg
from uavseg.errors import RunInterruptedError
from uavseg.export.pipeline import export_model
from uavseg.labeling.dataset_writer import DatasetWriter
from uavseg.labeling.frame_io import encode_mask
from uavseg.labeling.records import FrameRecord, LabelSettings
from uavseg.runs.composition import make_run, register_with_hydra
from uavseg.runtime.architectures import build_network
from uavseg.sweeps.single_run import train_run
from uavseg.tables.results import _measure_efficiency
from uavseg.training.student import build_student
from uavseg.training.task import Task
from uavseg.utils.hashing import hash_json

SHARED = ["budget=smoke", "budget.steps=7", "trainer.device=cpu", "trainer.precision=float32", "logger=none"]
SCENES = [
    *("dataset=folder", "dataset.root=scenes", "student=timm", "student.backbone=smallest_resnet"),
    *("student.pretrained=false", "student.width=8", "expert.width=8", "loss.experts.prototype_min_pixels=1"),
    *(
        "expert.members.transformer.depth=1",
        "expert.members.transformer.heads=2",
        "expert.members.mamba.depth=1",
    ),
]
DRONES = ["dataset=drones", "dataset.root=drones", "recipe=thindyunet", "student.width=8", "student.depth=1"]
STOP = 4


@timm.models.register_model
def smallest_resnet(pretrained=False, **options):
    sizes = {"block": timm.models.resnet.BasicBlock, "layers": (1,) * 4, "channels": (4,) * 4}
    return timm.models.build_model_with_cfg(
        timm.models.ResNet,
        "resnet18",
        pretrained,
        **sizes | {"stem_type": "deep", "stem_width": 2, "avg_down": True} | options,
    )


def hash_tensor_layout(info):
    """A digest of the names and shapes that a model file of this network must have."""
    with torch.device("meta"):
        return hash_json(
            {name: list(tensor.shape) for name, tensor in build_network(info).state_dict().items()}
        )


def compose_run(*overrides):
    overrides = [*SHARED, "cache_dir=cache", *overrides]
    register_with_hydra()
    with initialize_config_module("uavseg.conf", version_base="1.3"):
        return make_run(compose("config", overrides), overrides)


def make():
    for directory, kind in (("scenes", "aerial"), ("drones", "drones")):
        sizes = ["dataset.train_scenes=2", "dataset.val_scenes=2", "dataset.size=64"]
        shutil.move(
            compose_run("dataset=synthetic", f"dataset.kind={kind}", *sizes).dataset.index.root, directory
        )
    finished = {
        "scenes": compose_run(*SCENES, "runs_dir=finished"),
        "drones": compose_run(*DRONES, "runs_dir=finished"),
    }
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    arrays = {"image": image}
    for name, run in finished.items():
        train_run(run)
        arrays[name] = uavseg.load(run.directory, device="cpu").compute_logits(image)
    np.savez("logits.npz", **arrays)
    _measure_efficiency([finished["drones"]], 32)
    for kind in ("onnx", "openvino"):
        export_model(finished["drones"].directory, kind, Path(kind))

    def step_and_stop(task, *arguments, step=Task.training_step):
        if task.step == STOP - 1:
            signal.raise_signal(signal.SIGTERM)
        return step(task, *arguments)

    with patch.object(Task, "training_step", step_and_stop):
        for overrides in (SCENES, DRONES):
            with suppress(RunInterruptedError):
                train_run(compose_run(*overrides, "runs_dir=partial"))

    with (output := DatasetWriter(Path("labelled"))).open():
        frame = "input/train/a/visible/1.png"
        mask = encode_mask(np.zeros((2, 2), np.uint8))
        record = FrameRecord("train/a/visible/1", "stamp", frame, zlib.crc32(mask), [[0, 0, 1, 1]], [0.5], [])
        output.write_frame(record, Path("1.png"), mask, mask)
        output.write_summary(LabelSettings("facebook/sam2.1-hiera-tiny", "crops", "auto"))
        output.manifest.commit()

    layouts = {}
    for file in sorted((files("uavseg.conf") / "student").iterdir()):
        if file.stem != "timm":
            run = compose_run(*SCENES[:2], f"student={file.stem}")
            with torch.device("meta"):
                _, info = build_student(run.config, run.dataset.index.classes)
            layouts[file.stem] = {"info": info.to_json(), "layout": hash_tensor_layout(info)}
    overrides = {"scenes": SCENES, "drones": DRONES}
    Path("contents.json").write_text(json.dumps({"overrides": overrides, "networks": layouts}))

    # A finished run does without these.
    for pattern in ("*/*/report.html", "finished/**/last.ckpt", "**/*lock"):
        for file in Path().glob(pattern):
            file.unlink()
    shutil.rmtree("cache")  # a release with other readers makes its own


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with (
        zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_LZMA) as archive,
        tempfile.TemporaryDirectory() as directory,
        chdir(directory),
    ):
        make()
        for file in sorted(Path().rglob("*")):
            if file.is_file():
                archive.write(file)
