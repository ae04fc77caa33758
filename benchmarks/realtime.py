"""The real-time drone detector through ``uavseg predict``, from a video file to ``detections.jsonl``.

By default it exports a network with random weights, which is as fast as a trained one, and predicts a video
of synthetic scenes.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import av
import cv2
import numpy as np
import torch

from benchmarks.report import BenchmarkTable
from benchmarks.timing import time_command
from thindyunet.realtime.network import RealtimeUNet
from uavseg.data.synthetic.drones import draw_drone_scene
from uavseg.export.pipeline import export_model
from uavseg.io.video import VideoReader
from uavseg.predict.records import DETECTIONS_FILE
from uavseg.profiling.timing import measure_durations
from uavseg.runtime.metadata import ModelInfo
from uavseg.runtime.normalization import normalize_images
from uavseg.runtime.segmenter import Segmenter, load_segmenter
from uavseg.runtime.serialization import save_model
from uavseg.structures import DRONE_CLASSES, TaskType
from uavseg.utils.device import describe_hardware


class VideoCase(NamedTuple):
    """The size and length of a video to time, and the target in frames per second."""

    width: int
    height: int
    frame_count: int
    target_rate: int


CASES = (VideoCase(640, 512, 600, 120), VideoCase(1920, 1080, 150, 30))
CLIP_FRAME_COUNT = 30
FRAME_RATE = 25


def run_benchmark(arguments: list[str]) -> Iterator[BenchmarkTable]:
    """Yield a table with a row for each of ``CASES``."""
    parser = argparse.ArgumentParser(prog="realtime", description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="an exported model")
    parser.add_argument("video", type=Path, nargs="?", help="a video whose first frames are repeated")
    options = parser.parse_args(arguments)
    images = load_clip(options.video)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        model_path = options.model or export_untrained_model(directory, images[0])
        segmenter = load_segmenter(model_path)
        rows = [_measure_case(case, model_path, segmenter, images, directory) for case in CASES]
    yield BenchmarkTable(
        "realtime",
        "From H.264 to detections.jsonl",
        describe_hardware(torch.device("cpu")),
        [
            "Size",
            "Frames",
            "Boxes per frame",
            "Network alone (frames/s)",
            "Command (frames/s)",
            "Without startup (frames/s)",
            "With masks, without startup (frames/s)",
            "Target (frames/s)",
        ],
        rows,
        f"{model_path.name} in {segmenter.engine.precision}",
    )


def load_clip(video_path: Path | None) -> list[np.ndarray]:
    """Return a video's first RGB frames, or without one those of a pan over a synthetic scene with drones."""
    if video_path:
        return [frame.image for frame in islice(VideoReader(video_path).read_frames(), CLIP_FRAME_COUNT)]
    scene, _ = draw_drone_scene(768, seed=1, thermal=False)
    return [
        scene[200 + index : 712 + index, 2 * index : 640 + 2 * index] for index in range(CLIP_FRAME_COUNT)
    ]


def write_h264_video(path: Path, images: list[np.ndarray], case: VideoCase) -> None:
    """Encode ``images`` once, and repeat their packets up to ``case.frame_count``."""
    with av.open(str(path), "w") as container:
        codec_options = {"preset": "veryfast", "bf": "0"}
        stream = container.add_stream("h264", FRAME_RATE, codec_options, width=case.width, height=case.height)
        clip_packets = []
        for image in images:
            pixels = cv2.resize(image, (case.width, case.height)).astype(np.uint8)
            clip_packets += stream.encode(av.VideoFrame.from_ndarray(pixels))
        clip_packets += stream.encode(None)
        for frame_index, clip_packet in enumerate(islice(cycle(clip_packets), case.frame_count)):
            packet = av.Packet(bytes(clip_packet))
            packet.stream = stream
            packet.time_base = Fraction(1, FRAME_RATE)
            packet.is_keyframe = clip_packet.is_keyframe
            packet.pts = frame_index
            packet.dts = frame_index
            container.mux(packet)


def export_untrained_model(directory: Path, image: np.ndarray) -> Path:
    """Export random weights, scaled to detect a few objects in ``image`` so that decoding is timed too."""
    torch.manual_seed(0)
    network = RealtimeUNet(1).eval()
    info = ModelInfo(
        "realtime",
        {},
        DRONE_CLASSES,
        "drones",
        network.mean,
        network.std,
        feed="whole",
        task=TaskType.DETECTION,
        threshold=0.9,
        outline=0.5,
    )
    with torch.no_grad():
        logits = network(normalize_images(torch.from_numpy(image[None].copy()), info))
        offset = logits.quantile(0.999)
        scale = 6 / (logits.max() - offset)
        network.head.weight.mul_(scale)
        network.head.get_parameter("bias").sub_(offset).mul_(scale)
    save_model(directory / "model.safetensors", network, info)
    return export_model(directory, "openvino", directory / "model.xml")


def _measure_case(
    case: VideoCase, model_path: Path, segmenter: Segmenter, images: list[np.ndarray], directory: Path
) -> list[str]:
    video_path = directory / f"{case.width}.mp4"
    write_h264_video(video_path, images, case)

    # Each command needs a new output directory, or it would time the replacement of an earlier result.
    def time_prediction(output_name: str, *options: object) -> float:
        output_directory = video_path.with_suffix("") / output_name
        return time_command("predict", model_path, video_path, "--out", output_directory, *options)

    startup_seconds = time_prediction("startup", "--no-masks", "--max-frames", 1)
    no_mask_seconds = time_prediction("no-masks", "--no-masks")
    mask_seconds = time_prediction("masks")
    detections_path = video_path.with_suffix("") / "masks" / DETECTIONS_FILE
    records = [json.loads(line) for line in detections_path.read_bytes().splitlines()]
    assert len(records) == case.frame_count
    image = cv2.resize(images[0], (case.width, case.height))
    network_seconds = min(measure_durations(partial(segmenter.compute_logits, image)))
    return [
        f"{case.width}×{case.height}",
        str(case.frame_count),
        f"{fmean(len(record['boxes']) for record in records):.1f}",
        f"{1 / network_seconds:.0f}",
        f"{case.frame_count / no_mask_seconds:.0f}",
        f"{(case.frame_count - 1) / (no_mask_seconds - startup_seconds):.0f}",
        f"{(case.frame_count - 1) / (mask_seconds - startup_seconds):.0f}",
        str(case.target_rate),
    ]
