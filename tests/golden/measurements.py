"""What each component computes on fixed inputs, as named lists of numbers.

A measurement runs in a directory that ``inputs.write_datasets`` has filled.
"""

import math
from collections import defaultdict
from contextlib import chdir, contextmanager, redirect_stderr
from dataclasses import replace
from functools import partial
from importlib.resources import files
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import yaml
from hydra.utils import instantiate
from torch import nn

from mekd.students.base import Student, forward_with_features
from tests.golden import inputs
from tests.golden.inputs import DRONE_DATA, SMALL_STUDENT, compose_run
from uavseg.data.crops import CropDataset
from uavseg.data.labels import resize_labels_to_square
from uavseg.evaluation.scoring import score_split
from uavseg.evaluation.thresholds import select_threshold
from uavseg.io.raster import read_image
from uavseg.io.resize import resize_to_square
from uavseg.runs.identity import flatten_settings
from uavseg.runtime.backends.pytorch import TorchEngine
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.normalization import normalize_images
from uavseg.runtime.postprocess import find_blobs
from uavseg.runtime.segmenter import Segmenter
from uavseg.structures import DRONE_CLASSES, TaskType
from uavseg.sweeps.single_run import train_run
from uavseg.training.checkpoint import read_checkpoint
from uavseg.training.datamodule import build_train_loader
from uavseg.training.fit import build_task
from uavseg.training.student import build_student
from uavseg.training.task import Task
from uavseg.training.terms import Terms
from uavseg.training.validation import score_heads
from uavseg.utils.seed import derive_seed

TOLERANCE = 1e-3
"""The largest difference between two lists, as a fraction of the largest expected magnitude."""
GRADIENT_TOLERANCE = 1e-2
"""Rounding can switch a ReLU, which moves a gradient further than it moves an output."""
CONFIG_DIRECTORY = Path(str(files("uavseg.conf")))
# The weights stay in place, so rounding errors do not grow from step to step.
FROZEN_RATE = "schedule.learning_rate=1e-12"
TEACHER = f"teacher={['recipe=student_only', *SMALL_STUDENT, FROZEN_RATE]}"
MEKD = [*SMALL_STUDENT, "expert.width=20", "loss.experts.prototype_min_pixels=4"]
FOUNDATION = [*SMALL_STUDENT, "recipe=foundation", TEACHER]
FINETUNE = [*SMALL_STUDENT, "recipe=finetune"]
THINDYUNET = [*DRONE_DATA, "recipe=thindyunet", "student.width=8", "student.depth=2"]
TASK_VARIANTS = {
    "supervised": [[*SMALL_STUDENT, "recipe=student_only"], ["recipe=student_only", "student=abcnet"]],
    "mekd": [MEKD, [*MEKD, "schedule=online"], [*MEKD, "expert=transformer", "loss.distill.routing=0"]],
    "distiller": [[*SMALL_STUDENT, "loss=kd", TEACHER, "loss.distillation=0.5"]],
    **{name: [[*SMALL_STUDENT, f"loss={name}", TEACHER]] for name in ("kd", "cwd", "cirkd", "bpkd", "brd")},
    "strong": [[*SMALL_STUDENT, "loss=strong"]],
    "frozen": [["student=dinov2", "student.layers=[1]"]],
    "foundation": [FOUNDATION, [*FOUNDATION, "dataset.labeled_share=0.5"]],
    "finetune": [FINETUNE, [*FINETUNE, TEACHER, "dataset.labeled_share=0.5"]],
    "dice": [
        THINDYUNET,
        [*THINDYUNET, "evaluation.feed=tiled", "augmentation.focus=0.7", "loss.cross_entropy=1"],
    ],
    "finder": [[*DRONE_DATA, "recipe=realtime"], [*DRONE_DATA, "recipe=realtime", "loss.specks=0"]],
    "video": [[*DRONE_DATA, "recipe=video"], ["dataset=antiuav", "dataset.root=videos", "recipe=video"]],
}


def project(array):
    """Reduce an array to four random projections, which any change of its values or their order moves."""
    values = np.asarray(array.detach() if isinstance(array, torch.Tensor) else array, np.float64).ravel()
    return (np.random.default_rng(0).standard_normal((4, values.size)) @ values).tolist()


def list_numbers(values, prefix):
    """Return each number or list of numbers in nested scores, by its dotted key."""
    return {
        f"{prefix}.{key}": np.ravel(value).astype(float).tolist()
        for key, value in flatten_settings(values).items()
        if not key.startswith(("protocol", "overlap", "warnings")) and value is not None
    }


def measure_data():
    data = compose_run("recipe=student_only").prepare_data()
    crops = CropDataset(data.splits["train"], crop=64, batch=4, seed=3)
    items = [crops[index] for index in range(12)]
    batch = {key: np.stack([item[key] for item in items]) for key in items[0]}
    image, labels = inputs.draw_scene(10)
    inputs.save_image(Path("deep.png"), image[..., 0].astype(np.uint16) * 9 + 7000)
    inputs.save_image(Path("color.tif"), image)
    return {
        **{f"crops.{key}": project(values) for key, values in batch.items()},
        "crops.label_counts": np.bincount(batch["labels"].ravel())[: inputs.CLASS_COUNT].tolist(),
        "crops.labelled": project(np.where(batch["labels"] == 255, 0, batch["labels"])),
        "normalized": project(
            normalize_images(torch.from_numpy(image[None]), ModelInfo("", {}, data.classes, ""))
        ),
        "seed": [derive_seed(1, "purpose", 2) % 997],
        "class_pixels": data.class_pixels.tolist(),
        "small_area": [data.small_area],
        "small_share": data.small_fractions.tolist(),
        "16_bit": project(read_image(Path("deep.png"))),
        "tiff": project(read_image(Path("color.tif"))),
        "stretched.image": project(resize_to_square(image, 64)),
        "stretched.labels": project(resize_labels_to_square(labels % 255, 64)),
    }


class RegressionTask(Task):
    """A smooth loss that uses no crop. Its gradients span eight decades, so that any clipping shows."""

    def __init__(self, config, data, *, warmup):
        super().__init__(config, data, warmup=warmup)
        self.probe = nn.Linear(4, 3)
        self.A_log = nn.Parameter(torch.ones(2, 2))

    def losses(self, images, batch):
        terms = Terms()
        error = self.probe(torch.randn(8, 4)) - self.A_log.sum()
        terms.add("error", error.square().mean(), 10.0 ** (self.step - 3))
        terms.add_metric("learning_rate", torch.tensor(self.trainer.optimizers[0].param_groups[0]["lr"]))
        return terms


def measure_optimization():
    run = compose_run(
        *(*SMALL_STUDENT, "recipe=student_only", f"loss.task={__name__}.RegressionTask"),
        *("schedule.learning_rate=0.05", "schedule.weight_decay=0.5", "schedule.learning_rate_ramp=0.25"),
        "schedule.warmup=0.4",
    )
    train_run(run)
    checkpoint = read_checkpoint(run.checkpoint_file)
    return {
        "warmup_steps": [run.config.warmup_steps],
        **{name: values.tolist() for name, values in checkpoint.record.history.items()},
        **{name: project(checkpoint.state_dict[name]) for name in checkpoint.optimizer},
        **{
            f"{name}.{moment}": project(value)
            for name, state in checkpoint.optimizer.items()
            for moment, value in state.items()
        },
    }


def measure_callback(name):
    run = compose_run(
        *(*SMALL_STUDENT, "recipe=student_only", f"loss.task={__name__}.RegressionTask", f"callbacks={name}"),
        "schedule.learning_rate=0.05",
    )
    train_run(run)
    return {"probe.weight": project(read_checkpoint(run.checkpoint_file).model_state["probe.weight"])}


def build_color_network(weights, bias):
    """Build a network at stride 4 whose logits are linear in the colour, and that sees its tile's edges."""
    layer = nn.Conv2d(3, len(weights), 8, stride=4, padding=2)
    layer.weight.data = torch.tensor(weights)[:, :, None, None].repeat(1, 1, 8, 8) / 64
    layer.bias.data = torch.tensor(bias)
    return layer.eval()


def measure_evaluation():
    run = compose_run(
        *SMALL_STUDENT, "recipe=student_only", "budget.validation_side=80", "dataset.unscored=[class0]"
    )
    scenes = run.dataset.index
    drones = compose_run(*THINDYUNET).dataset.index
    weights = [[-1.0, -1.0, -1.0], [1.0, -1.0, 0.5], [-1.0, 0.5, 1.0], [1.0, 1.0, -1.0]]
    network = build_color_network(weights, [-0.5, 0.0, -0.5, -1.0])
    values = {}
    for feed in ("tiled", "whole", "stretched"):
        info = ModelInfo("", {}, scenes.classes, "folder", feed=feed, tile=64, tile_stride=32)
        segmenter = Segmenter(TorchEngine(network, info, "cpu", torch.float32), info)
        values[f"{feed}.logits"] = project(segmenter.compute_logits(inputs.draw_scene(11, 75, 150)[0]))
        values |= list_numbers(score_split(segmenter, scenes, "val"), feed)

    task = build_task(run, run.prepare_data())
    task.student = network
    values |= list_numbers(score_heads(task.eval(), "val", torch.float32)["student"], "validation")

    info = replace(
        info,
        classes=DRONE_CLASSES,
        dataset="drones",
        feed="whole",
        task=TaskType.DETECTION,
        threshold=0.9,
        outline=0.4,
    )
    network = build_color_network([[1.5, 1.5, 1.5]], [0.5])
    segmenter = Segmenter(TorchEngine(network, info, "cpu", torch.float32), info)
    scores = score_split(segmenter, drones, "val")
    values |= list_numbers({key: scores[key] for key in scores if not key.startswith("by_")}, "drones")
    frames = [inputs.draw_drone_frame(seed) for seed in range(3)]
    values["boxes"] = np.ravel([segmenter.detect(image) for image, _ in frames]).tolist()
    threshold = select_threshold(
        segmenter,
        [(segmenter.compute_logits(image), labels.shape, find_blobs(labels)) for image, labels in frames],
    )
    return values | {"threshold_logit": [math.log(threshold / (1 - threshold))]}


def measure_task(name):
    """Record each loss term at each step, and the size of each module's gradients in each stage."""
    values = {}
    for index, overrides in enumerate(TASK_VARIANTS[name]):
        run = compose_run(*overrides, FROZEN_RATE)
        train_run(run)
        for stage in filter(None, (run.warmup, run)):
            prefix = f"{index}.{'warmup' if stage.is_warmup else 'run'}"
            checkpoint = read_checkpoint(stage.checkpoint_file)
            squares = defaultdict(float)
            for parameter, state in checkpoint.optimizer.items():
                squares[parameter.partition(".")[0]] += state["exp_avg_sq"].sum().item()
            values |= {f"{prefix}.gradient/{module}": [total**0.5] for module, total in squares.items()}
            history = checkpoint.record.history
            values |= {f"{prefix}.{term}": history[term].nan_to_num().tolist() for term in history}
        task = build_task(run, run.prepare_data())
        batches = list(build_train_loader(task, range(8)))
        for key in [key for key in ("image", "labels", "small", "targets", "patches") if key in batches[0]]:
            values[f"{index}.batch/{key}"] = project(torch.cat([batch[key] for batch in batches]))
        if hasattr(task, "plateau"):
            values[f"{index}.plateau"] = measure_plateau(task)
    return values


def measure_plateau(task):
    """Record the decisions and the learning rate after each of a fixed series of validation losses."""
    validations = []
    decisions = []
    for loss in [0.9, 0.5, 0.4, *[0.4005] * 4, *[0.6] * 14]:
        validations.append({"figures": {"dice_loss": loss, "threshold": loss}})
        decision = task.update_from_validation(validations)
        decisions += [
            decision.is_best,
            decision.should_stop,
            task.get_learning_rate() / 1e-12,
            task.info.threshold,
        ]
    return list(map(float, decisions))


def measure_outputs(network, run_forward):
    """Record the outputs, and the norm of the gradient that a fixed direction gives the weights."""
    outputs = run_forward()
    generator = torch.Generator().manual_seed(0)
    sum((output * torch.randn(output.shape, generator=generator)).sum() for output in outputs).backward()
    gradients = [weight.grad.norm() for weight in network.parameters() if weight.grad is not None]
    return {
        "outputs": [value for output in outputs for value in project(output)],
        "gradient": [torch.stack(gradients).norm().item()],
    }


def measure_expert(name):
    values = {}
    channels = (8, 12, 16, 24)
    for file in sorted((CONFIG_DIRECTORY / "expert/member").glob("*.yaml")):
        if name == (file.stem if file.stem in ("transformer", "pretrained") else "spatial"):
            settings = yaml.safe_load(file.read_bytes())
            if name == "pretrained":
                settings |= {"layers": [1], "pretrained": False}
            torch.manual_seed(0)
            expert = instantiate(settings, _partial_=True)(channels, 4, width=20)
            pyramid = [
                torch.randn(2, count, 32 >> level, 32 >> level) for level, count in enumerate(channels)
            ]
            forward = partial(expert, pyramid, torch.rand(2, 1, 16, 16), torch.randn(2, 3, 128, 128))
            values |= {f"{file.stem}.{key}": value for key, value in measure_outputs(expert, forward).items()}
    return values


def run_network(network, images):
    outputs = forward_with_features(network, images)
    heads = (
        network.decoder.build_auxiliary_heads(inputs.CLASS_COUNT) if isinstance(network, Student) else None
    )
    auxiliary = (
        [] if heads is None else [heads.loss_weight * logits for logits in heads.eval()(outputs.features)]
    )
    return [outputs.logits, *auxiliary]


@torch.no_grad()
def activate_branches(network):
    """Give weight to residual branches that start at zero, and fit BatchNorm so that no signal vanishes."""
    for weight in network.parameters():
        if not weight.any():
            weight.normal_(std=0.1)
    network.eval()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 0.7
    network(torch.randn(2, 3, 64, 96))


def measure_architecture(name):
    """Record each student of the architecture, from its seeded initial weights."""
    values = {}
    for file in sorted((CONFIG_DIRECTORY / "student").glob("*.yaml")):
        if file.stem in ("timm", "custom") or get_architecture(file) != name:
            continue
        recipe = [*DRONE_DATA, "recipe=video"] if name == "video" else ["recipe=student_only"]
        run = compose_run(*recipe, f"student={file.stem}")
        network, info = build_student(run.config, run.dataset.index.classes)
        activate_branches(network)
        forward = partial(run_network, network.eval(), torch.randn(1, 3, 64, 96))
        measured = measure_outputs(network, forward) | {"normalization": [*info.mean, *info.std]}
        dropouts = [getattr(layer, "drop_prob", getattr(layer, "p", 0)) for layer in network.modules()]
        measured["dropout"] = [float(sum(rate for rate in dropouts if isinstance(rate, float)))]
        values |= {f"{file.stem}.{key}": value for key, value in measured.items()}
    return values


def get_architecture(file):
    settings = yaml.safe_load(file.read_bytes())
    return settings.get("architecture") or get_architecture(file.with_stem(settings["defaults"][0]))


@contextmanager
def golden_environment(directory):
    """Provide the data sets in ``directory``, with one thread, float32 and no reports."""
    thread_count = torch.get_num_threads()
    if not (directory / "scenes").exists():
        inputs.write_datasets(directory)
    torch.set_num_threads(1)
    try:
        with (
            chdir(directory),
            patch("uavseg.training.results.render_run_page", return_value=""),
            patch("uavseg.runtime.backends.pytorch.select_fastest_dtype", return_value=torch.float32),
            redirect_stderr(StringIO()),
        ):
            yield
    finally:
        torch.set_num_threads(thread_count)


def measure_component(component):
    kind, _, name = component.partition("/")
    functions = {
        "data": measure_data,
        "optimization": measure_optimization,
        "evaluation": measure_evaluation,
        "task": partial(measure_task, name),
        "callback": partial(measure_callback, name),
        "expert": partial(measure_expert, name),
        "architecture": partial(measure_architecture, name),
    }
    return {key: [float(f"{value:.6g}") for value in values] for key, values in functions[kind]().items()}


def find_differences(actual, expected):
    """Return the keys that only one side has, or whose values differ by more than rounding."""

    def is_close(key):
        if key not in actual or key not in expected or len(actual[key]) != len(expected[key]):
            return False
        limit = (GRADIENT_TOLERANCE if "gradient" in key else TOLERANCE) * np.abs(expected[key]).max() + 1e-9
        return np.abs(np.subtract(actual[key], expected[key])).max() <= limit

    return [key for key in expected | actual if not is_close(key)]
