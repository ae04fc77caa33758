"""Masks from boxes: IoU against ground truth and speed, compared with the paper's whole-frame prompt."""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from benchmarks.report import BenchmarkTable
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.synthetic.drones import draw_drone_scene
from uavseg.io.raster import read_image
from uavseg.labeling.frame_selection import select_frames
from uavseg.labeling.geometry import round_boxes_outward
from uavseg.labeling.masks import BoxMask, merge_masks, segment_views
from uavseg.labeling.prompts import VIEW_BUILDERS
from uavseg.labeling.sam import SamPredictor
from uavseg.utils.arrays import sample_evenly
from uavseg.utils.device import describe_hardware, format_dtype, select_fastest_dtype

MAX_BOX_SCALE = 2.5
SYNTHETIC_SCENE_COUNT = 24
TARGETS = {"given": "IoU 0.78, 10×", "loose": "IoU 0.65"}
"""By the kind of boxes. They apply to SIRST-v2 only."""


class _Example(NamedTuple):
    """An H×W×3 image, its H×W boolean ground truth, and (N, 4) boxes as x0, y0, x1, y1."""

    image: np.ndarray
    true_mask: np.ndarray
    boxes: np.ndarray


class _PromptResult(NamedTuple):
    ious: np.ndarray
    seconds_per_frame: float


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table for ``$UAVSEG_TEST_DATA/sirst``, or for synthetic scenes if that does not exist."""
    parser = argparse.ArgumentParser(prog="labeling", description=__doc__)
    parser.add_argument("--model", default="tiny")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--whole-frames", type=int, default=6, help="frames for the whole-frame prompt")
    options = parser.parse_args(arguments)
    sirst_directory = Path(os.environ.get("UAVSEG_TEST_DATA", ""), "sirst")
    if sirst_directory.is_dir():
        dataset_name = "SIRST-v2, held out"
        examples = _read_sirst_examples(sirst_directory)
        targets = TARGETS
    else:
        dataset_name = "synthetic scenes"
        examples = _draw_synthetic_examples()
        targets = {}
    predictor = SamPredictor(options.model, options.device)
    _measure_prompt(predictor, "crops", examples[:1])  # Warm-up.
    rows = []
    for box_kind, box_examples in {"given": examples, "loose": _loosen_boxes(examples)}.items():
        method_rows = _compare_methods(
            predictor, box_examples, options.whole_frames, targets.get(box_kind, "")
        )
        rows += [[dataset_name, box_kind, *row] for row in method_rows]
    subset_column = f"IoU on {options.whole_frames} frames"
    yield BenchmarkTable(
        "labeling",
        f"Masks from boxes, {len(examples)} images",
        describe_hardware(predictor.device),
        ["Dataset", "Boxes", "Method", "IoU", subset_column, "Seconds per frame", "Speedup", "Target"],
        rows,
        f"IoU is per image. Loose boxes are 1 to {MAX_BOX_SCALE} times as wide and high, and off center.",
    )


def _read_sirst_examples(directory: Path) -> list[_Example]:
    """Read the images that no setting was tuned on: by file name, all but the first of every three."""
    annotations = select_frames(directory / "voc", "voc", AnnotationReport()).values()
    examples = []
    for index, annotation in enumerate(sorted(annotations, key=lambda annotation: annotation.source.name)):
        if index % 3:
            image = read_image(annotation.source)
            true_mask = read_image(directory / "truth" / f"{annotation.stem}.png")[..., 0] > 0
            examples.append(
                _Example(image, true_mask, annotation.compute_corners(image.shape[1], image.shape[0]))
            )
    return examples


def _draw_synthetic_examples() -> list[_Example]:
    examples = []
    for seed in range(SYNTHETIC_SCENE_COUNT):
        image, labels = draw_drone_scene(256, seed, thermal=seed % 2 == 0)
        boxes = cv2.connectedComponentsWithStats(labels)[2][1:, :4].astype(float)
        if len(boxes):
            boxes[:, 2:] += boxes[:, :2]
            examples.append(_Example(image, labels > 0, boxes))
    return examples


def _loosen_boxes(examples: Sequence[_Example]) -> list[_Example]:
    """Scale each box's width and height by random factors, with the original at a random offset inside."""
    generator = np.random.default_rng(0)
    loose_examples = []
    for example in examples:
        sizes = example.boxes[:, 2:] - example.boxes[:, :2]
        loose_sizes = sizes * generator.uniform(1, MAX_BOX_SCALE, sizes.shape)
        origins = example.boxes[:, :2] - (loose_sizes - sizes) * generator.uniform(0, 1, sizes.shape)
        height, width = example.true_mask.shape
        boxes = np.hstack([origins, origins + loose_sizes]).clip(0, (width, height, width, height))
        loose_examples.append(example._replace(boxes=boxes))
    return loose_examples


def _compute_iou(box_masks: Sequence[BoxMask], true_mask: np.ndarray) -> float:
    mask = merge_masks(box_masks, true_mask.shape) > 0
    return float((mask & true_mask).sum() / (mask | true_mask).sum())


def _compute_filled_box_iou(example: _Example) -> float:
    box_masks = [
        BoxMask(box, np.ones((box[3] - box[1], box[2] - box[0]), bool), 0, "")
        for box in round_boxes_outward(example.boxes)
    ]
    return _compute_iou(box_masks, example.true_mask)


def _measure_prompt(predictor: SamPredictor, prompt: str, examples: Sequence[_Example]) -> _PromptResult:
    """Segment the examples. The time runs from decoded frames to finished masks in host memory."""
    start_time = time.perf_counter()
    frame_views = [
        VIEW_BUILDERS[prompt](example.image, round_boxes_outward(example.boxes), predictor.input_size)
        for example in examples
    ]
    view_masks = iter(segment_views(predictor, [view for views in frame_views for view in views]))
    frame_masks = [[box_mask for _ in views for box_mask in next(view_masks)] for views in frame_views]
    seconds = time.perf_counter() - start_time
    ious = [
        _compute_iou(masks, example.true_mask) for masks, example in zip(frame_masks, examples, strict=True)
    ]
    return _PromptResult(np.array(ious), seconds / len(examples))


def _compare_methods(
    predictor: SamPredictor, examples: list[_Example], subset_size: int, target: str
) -> list[list[str]]:
    """Return a row for each method. The whole-frame prompt is slow, so it gets ``subset_size`` frames."""
    subset_indices = sample_evenly(len(examples), subset_size, include_endpoints=True)
    predictor.dtype = torch.float32
    baseline = _measure_prompt(predictor, "frame", [examples[index] for index in subset_indices])
    predictor.dtype = select_fastest_dtype(predictor.device)
    crops = _measure_prompt(predictor, "crops", examples)
    filled_ious = np.array([_compute_filled_box_iou(example) for example in examples])
    return [
        [
            "filled boxes",
            f"{filled_ious.mean():.3f}",
            f"{filled_ious[subset_indices].mean():.3f}",
            "",
            "",
            "",
        ],
        ["frame, float32", "", f"{baseline.ious.mean():.3f}", f"{baseline.seconds_per_frame:.3f}", "1×", ""],
        [
            f"crops, {format_dtype(predictor.dtype)}",
            f"{crops.ious.mean():.3f}",
            f"{crops.ious[subset_indices].mean():.3f}",
            f"{crops.seconds_per_frame:.3f}",
            f"{baseline.seconds_per_frame / crops.seconds_per_frame:.1f}×",
            target,
        ],
    ]
