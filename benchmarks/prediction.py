"""A 4K frame from file to written mask against a PyTorch baseline, and the startup time of the command.

PyTorch is imported inside the functions: each method is timed in a new process, which must load only what
it would load for a user.
"""

import argparse
import math
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

import uavseg
from benchmarks.report import BenchmarkTable
from benchmarks.timing import time_call, time_command
from uavseg.data.layouts.uavid import CLASSES
from uavseg.io.discovery import find_images
from uavseg.io.raster import read_image
from uavseg.io.sources import find_inputs
from uavseg.predict.command import predict_sources
from uavseg.predict.jobs import PredictionOptions
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.tiling import TileGrid, compute_tile_starts

TILE_SIZE = 1024
TILE_STRIDE = 768
STARTUP_REPEAT_COUNT = 3
STUDENT_INFO = ModelInfo("stdc_fpn", {"depths": [4, 5, 3], "width": 256}, CLASSES, "uavid")
FINETUNED_INFO = ModelInfo(
    "timm_fpn", {"backbone": "mobilenetv3_large_100.ra_in1k", "width": 64}, CLASSES, "uavid"
)
UNETFORMER_INFO = ModelInfo("unetformer", {}, CLASSES, "uavid")
FRAME_SIZE = (2160, 3840)


class ExportedModel(NamedTuple):
    """A model's name, its file, its OpenVINO INT8 export, and its labeled data if there is any."""

    name: str
    path: Path
    int8_path: Path
    dataset_root: Path | None


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield the tables of the 4K frame, of startup, and of the tiling's effect on mIoU if data is given."""
    parser = argparse.ArgumentParser(prog="prediction", description=__doc__)
    parser.add_argument("--model", type=Path, help="a trained STDC2-FPN, instead of random weights")
    parser.add_argument("--root", type=Path, help="its labeled data, to measure what INT8 and tiling lose")
    parser.add_argument("--finetuned-model", type=Path, help="a trained model of recipe=finetune")
    parser.add_argument("--finetuned-root", type=Path, help="its labeled data")
    options = parser.parse_args(arguments)
    if (options.root and not options.model) or (options.finetuned_root and not options.finetuned_model):
        parser.error("--root requires --model, and --finetuned-root requires --finetuned-model.")

    import torch

    from uavseg.utils.device import describe_hardware

    hardware_description = describe_hardware(torch.device("cpu"))
    image, image_origin = load_4k_frame()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        models = []
        for name, info, path, root in (
            ("STDC2-FPN", STUDENT_INFO, options.model, options.root),
            ("MobileNetV3-FPN64", FINETUNED_INFO, options.finetuned_model, options.finetuned_root),
        ):
            model_path = path or save_untrained_model(info, image, directory / f"{name}.safetensors")
            int8_path = export_int8(model_path, root, image, directory / name)
            models.append(ExportedModel(name, model_path, int8_path, root))
        student, finetuned = models
        yield BenchmarkTable(
            "prediction",
            f"A 4K frame ({image_origin}) from JPEG to written mask, with the model loaded",
            hardware_description,
            ["Method", "Seconds", "Speedup over baseline", "Speedup over UNetFormer", "Target"],
            _compare_methods(student, finetuned, image, directory),
            f"STDC2-FPN has {'trained' if options.model else 'random'} weights, and MobileNetV3-FPN64 "
            f"{'trained' if options.finetuned_model else 'random'} ones. An export without labeled data has "
            "the cheapest tiling that 'uavseg export' tests. The float target is for a CPU with bfloat16.",
        )
        if tiling_rows := [row for model in models if model.dataset_root for row in _compare_tilings(model)]:
            yield BenchmarkTable(
                "prediction_tiling",
                "INT8 exports on val frames, joined into mosaics if they are small",
                hardware_description,
                ["Model", "Tiling", "Coverage of a 4K frame", "mIoU", "Change"],
                tiling_rows,
                "The export selected its tiling on the same frames. The target is a loss below 0.3.",
            )
        yield BenchmarkTable(
            "prediction_startup",
            "Whole commands",
            hardware_description,
            ["Command", "Seconds", "Target"],
            _measure_startup(student.int8_path, image, directory),
        )


def _compare_methods(
    student: ExportedModel, finetuned: ExportedModel, image: np.ndarray, directory: Path
) -> list[list[str]]:
    from uavseg.utils.device import format_dtype, select_fastest_dtype

    frame_path = directory / "frame.jpg"
    Image.fromarray(image).save(frame_path, quality=95)
    unetformer_path = save_untrained_model(UNETFORMER_INFO, image, directory / "unetformer.safetensors")

    def time_in_subprocess(function: Callable[..., float], model_path: Path, **options: int) -> float:
        output_directory = Path(tempfile.mkdtemp(dir=directory))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            return executor.submit(function, model_path, frame_path, output_directory, **options).result()

    baseline_seconds = time_in_subprocess(_time_baseline, student.path)
    unetformer_seconds = time_in_subprocess(_time_baseline, unetformer_path)
    default_seconds = time_in_subprocess(_time_uavseg, student.path)
    fixed_tile_seconds = time_in_subprocess(_time_uavseg, student.int8_path, tile_size=TILE_SIZE)
    int8_seconds = time_in_subprocess(_time_uavseg, student.int8_path)
    finetuned_float_path = export_float(finetuned.path, finetuned.dataset_root, directory / "float")
    finetuned_float_seconds = time_in_subprocess(_time_uavseg, finetuned_float_path)
    finetuned_seconds = time_in_subprocess(_time_uavseg, finetuned.int8_path)
    precision = format_dtype(select_fastest_dtype("cpu"))
    results = [
        ("Baseline: STDC2-FPN in PyTorch, float32", baseline_seconds, ""),
        ("UNetFormer in PyTorch, float32", unetformer_seconds, ""),
        (f"uavseg predict, {precision}", default_seconds, "2.5× baseline"),
        (f"uavseg predict, OpenVINO INT8, --tile {TILE_SIZE}", fixed_tile_seconds, ""),
        ("uavseg predict, OpenVINO INT8", int8_seconds, "10× baseline"),
        (
            f"uavseg predict, {finetuned.name}, OpenVINO {precision}",
            finetuned_float_seconds,
            "15× UNetFormer",
        ),
        (f"uavseg predict, {finetuned.name}, OpenVINO INT8", finetuned_seconds, "15× UNetFormer"),
    ]
    return [
        [
            method,
            f"{seconds:.2f}",
            f"{baseline_seconds / seconds:.1f}×",
            f"{unetformer_seconds / seconds:.1f}×",
            target,
        ]
        for method, seconds, target in results
    ]


def _compare_tilings(model: ExportedModel) -> Iterator[list[str]]:
    """Yield a row for the tiling of the run, and one for the tiling that the export recorded."""
    from uavseg.evaluation.scoring import infer_layout
    from uavseg.evaluation.tile_selection import measure_miou, read_tiled_frames
    from uavseg.runs.composition import open_dataset

    assert model.dataset_root is not None
    segmenter = uavseg.load(model.int8_path)
    exported_info = segmenter.info
    index = open_dataset(infer_layout(model.dataset_root, exported_info), model.dataset_root)
    frames = read_tiled_frames(index, exported_info)
    reference_miou = None
    for name, info in (("Run", replace(exported_info, max_tile=None)), ("Export", exported_info)):
        segmenter.info = info
        miou = measure_miou(segmenter, frames) if frames else None
        if miou is None:
            return
        reference_miou = miou if reference_miou is None else reference_miou
        tiling = f"{name}: {segmenter.protocol['tile']}² at stride {segmenter.protocol['stride']}"
        coverage = TileGrid(FRAME_SIZE, info).pixel_count / math.prod(FRAME_SIZE)
        yield [model.name, tiling, f"{coverage:.2f}", f"{miou:.2f}", f"{miou - reference_miou:+.2f}"]


def _measure_startup(int8_path: Path, image: np.ndarray, directory: Path) -> list[list[str]]:
    image_path = directory / "small.png"
    Image.fromarray(image[:256, :256]).save(image_path)
    help_seconds = min(time_command("--help") for _ in range(STARTUP_REPEAT_COUNT))
    # Each repeat needs a new output directory, because predict skips a source whose results exist.
    first_mask_seconds = min(
        time_command("predict", int8_path, image_path, "--out", directory / f"startup-{repeat}")
        for repeat in range(STARTUP_REPEAT_COUNT)
    )
    return [
        ["uavseg --help", f"{help_seconds:.2f}", "0.3"],
        ["First 256² mask, OpenVINO INT8", f"{first_mask_seconds:.2f}", "1.5"],
    ]


def _time_baseline(model_path: Path, frame_path: Path, output_directory: Path) -> float:
    """Time a typical script: float32 tiles one at a time, and a sum of full-resolution probabilities."""
    import torch
    import torch.nn.functional as F

    from uavseg.runtime.serialization import read_model

    network, info = read_model(model_path)
    torch.set_grad_enabled(False)
    network(torch.zeros(1, 3, 256, 256))  # Warm-up.

    def predict_frame() -> None:
        pixels = torch.tensor(np.array(Image.open(frame_path))) / 255
        pixels = (pixels - torch.tensor(info.mean)) / torch.tensor(info.std)
        image = pixels.permute(2, 0, 1)[None].contiguous()
        probabilities = torch.zeros(1, len(info.classes), *image.shape[2:])
        for top, left in product(
            *(compute_tile_starts(length, TILE_SIZE, TILE_STRIDE) for length in image.shape[2:])
        ):
            window = np.s_[..., top : top + TILE_SIZE, left : left + TILE_SIZE]
            logits = F.interpolate(network(image[window]), (TILE_SIZE, TILE_SIZE), mode="bilinear")
            probabilities[window] += logits.softmax(dim=1)
        Image.fromarray(probabilities[0].argmax(dim=0).byte().numpy()).save(output_directory / "mask.png")

    return time_call(predict_frame)


def _time_uavseg(
    model_path: Path, frame_path: Path, output_directory: Path, tile_size: int | None = None
) -> float:
    segmenter = uavseg.load(model_path, device="cpu", tile=tile_size)
    warmup_path = output_directory / "warmup.jpg"
    Image.new("RGB", (256, 256)).save(warmup_path)

    def predict_file(path: Path) -> None:
        inputs = find_inputs([str(path)])
        with redirect_stdout(StringIO()):
            predict_sources(segmenter, inputs, None, output_directory / path.stem, PredictionOptions({}))

    predict_file(warmup_path)
    return time_call(lambda: predict_file(frame_path))


def load_4k_frame() -> tuple[np.ndarray, str]:
    """Return a frame of ``$UAVSEG_TEST_DATA/uavid`` or else a synthetic one, and which of the two it is."""
    directory = Path(os.environ.get("UAVSEG_TEST_DATA") or os.devnull, "uavid")
    if directory.is_dir():
        frame_path = next(path for path in find_images(directory) if path.parent.name == "Images")
        return read_image(frame_path), "UAVid"
    generator = np.random.default_rng(0)
    regions = cv2.resize(generator.integers(0, 240, (27, 48, 3), np.uint8), FRAME_SIZE[::-1])
    return regions + generator.integers(0, 16, regions.shape, np.uint8), "synthetic"


def save_untrained_model(info: ModelInfo, image: np.ndarray, path: Path) -> Path:
    """Save random weights with BatchNorm fitted to ``image``. A one-class mask would encode too quickly."""
    import torch

    from uavseg.runtime.architectures import build_network
    from uavseg.runtime.normalization import normalize_images
    from uavseg.runtime.serialization import save_model

    torch.manual_seed(0)
    network = build_network(info)
    crops = torch.tensor(np.stack([image[:512, :256], image[-512:, -256:]]))
    torch.optim.swa_utils.update_bn([normalize_images(crops, info)], network)
    save_model(path, network, info)
    return path


def export_float(model_path: Path, dataset_root: Path | None, directory: Path) -> Path:
    """Export to OpenVINO with the tiling that the dataset selects, or without one the cheapest."""
    from uavseg.evaluation.scoring import infer_layout
    from uavseg.evaluation.tile_selection import list_candidates
    from uavseg.export.pipeline import ModelExporter
    from uavseg.runs.composition import open_dataset

    exporter = ModelExporter(model_path, "openvino", directory)
    if dataset_root is None:
        exporter.info = [*list_candidates(exporter.info), exporter.info][0]
        return exporter.write_model()
    index = open_dataset(infer_layout(dataset_root, exporter.info), dataset_root)
    return exporter.write_model(tiling_index=index)


def export_int8(model_path: Path, dataset_root: Path | None, image: np.ndarray, directory: Path) -> Path:
    """Export to INT8. Without a dataset, a crop of ``image`` calibrates it, and any loss is accepted."""
    from uavseg.evaluation.scoring import infer_layout
    from uavseg.evaluation.tile_selection import list_candidates
    from uavseg.export.pipeline import export_model
    from uavseg.export.quantization import QuantizationConfig
    from uavseg.runs.composition import open_dataset
    from uavseg.runtime.serialization import read_model, save_model

    network, info = read_model(model_path)
    if dataset_root:
        index = open_dataset(infer_layout(dataset_root, info), dataset_root)
        return export_model(model_path, "openvino", directory, QuantizationConfig(index))
    class_names = info.classes.names
    crop = image[:512, :512]
    for split in ("train", "val"):
        for subdirectory, pixels in {"images": crop, "masks": crop[..., 0] % len(class_names)}.items():
            (directory / split / subdirectory).mkdir(parents=True)
            Image.fromarray(pixels).save(directory / split / subdirectory / "crop.png")
    class_rows = "".join(f"{name},{class_id}\n" for class_id, name in enumerate(class_names))
    (directory / "classes.csv").write_text(f"name,id\n{class_rows}")
    quantization = QuantizationConfig(open_dataset("folder", directory), max_loss=1000, tile_count=1)
    fitted_path = directory / "fitted.safetensors"
    save_model(fitted_path, network, [*list_candidates(info), info][0])
    with redirect_stdout(StringIO()):
        return export_model(fitted_path, "openvino", directory, quantization)
