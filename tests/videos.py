"""Generated videos in the Anti-UAV layout, with a rigid drone or a bird that beats its wings."""

import json
from fractions import Fraction

import cv2
import numpy as np

from uavseg.io.video_writer import write_video

FRAME_RATE = 10
FRAME_COUNT = 12
FRAME_SIZE = (64, 96)
BOX_SIZE = 16


def draw_texture(shape, seed):
    """Return a smooth uint8 pattern."""
    noise = cv2.GaussianBlur(np.random.default_rng(seed).standard_normal(shape), (0, 0), 3)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)


def draw_clip(class_name, seed):
    """Return the RGB frames of one object that crosses a static background, and its box in each."""
    background = 60 + draw_texture(FRAME_SIZE, seed) // 6
    images, boxes = [], []
    for number in range(FRAME_COUNT):
        x, y = 20 + seed % 7 + 4 * number, 20 + 5 * (seed % 5)
        image = background.copy()
        if class_name == "drone":
            cv2.rectangle(image, (x - 5, y - 2), (x + 4, y + 1), 230, cv2.FILLED)
        else:
            tip = y + (5 if number % 2 else -5)
            cv2.polylines(image, [np.array([[x - 6, tip], [x, y], [x + 6, tip]])], False, 230)
        images.append(np.dstack([image] * 3))
        boxes.append([x - BOX_SIZE // 2, y - BOX_SIZE // 2, BOX_SIZE, BOX_SIZE])
    return images, boxes


def write_clip(directory, class_name, seed):
    """Write a video with its ``objects.json``, and return the video's path."""
    images, boxes = draw_clip(class_name, seed)
    directory.mkdir(parents=True)
    with write_video(directory / "infrared.mp4", Fraction(FRAME_RATE), Fraction(1)) as writer:
        for number, image in enumerate(images):
            writer.write_frame(image, number / FRAME_RATE)
    (directory / "objects.json").write_text(json.dumps({class_name: [[box] for box in boxes]}))
    return directory / "infrared.mp4"


def write_video_dataset(root, clip_counts):
    """Write the given number of clips for each split, alternately with a drone and a bird."""
    splits = [split for split, count in clip_counts.items() for _ in range(count)]
    for seed, split in enumerate(splits):
        class_name = "bird" if seed % 2 else "drone"
        write_clip(root / split / f"{class_name}{chr(ord('a') + seed)}", class_name, seed)
    return root
