"""Formatting the scores of one split as text."""

from itertools import pairwise
from typing import Any

from uavseg.utils.console import align_rows, format_percent

_OVERLAP_COLUMNS = {"precision": "Precision", "recall": "Recall", "dice": "Dice", "iou": "IoU"}
DRONE_COLUMNS = {
    "detection": (
        "Detection: blobs whose center lies in a true box",
        {"precision": "Precision", "recall": "Recall", "f1": "F1", "false_alarms_per_frame": "False alarms"},
    ),
    "pixels": ("Drone pixels, pooled at native size", _OVERLAP_COLUMNS),
    "per_image": (
        "Means per image at 512×512 and threshold 0.9, as in the ThinDyUNet paper",
        _OVERLAP_COLUMNS,
    ),
}
"""For each family of drone scores, its title and the column header of each score."""


def format_headline(scores: dict[str, Any]) -> str:
    """Return the three main scores of a split on one line, in percent."""
    if "detection" in scores:
        main_scores = {
            "detection F1": scores["detection"]["f1"],
            "pooled IoU": scores["pixels"]["iou"],
            "per-image IoU": scores["per_image"]["iou"],
        }
    else:
        main_scores = {"mIoU": scores["miou"], "mF1": scores["mf1"], "OA": scores["oa"]}
    return ", ".join(f"{name} {format_percent(score)}" for name, score in main_scores.items())


def format_summary(scores: dict[str, Any]) -> str:
    """Return the result of ``score_split`` or ``score_sequences`` as aligned lines, in percent."""
    protocol = scores["protocol"]
    heading = (
        f"{protocol['dataset']}, {protocol['split']}: {scores['images']} image(s) at native resolution, "
        f"{describe_feed(protocol)}, {protocol['precision']}"
    )
    if "sequences" in scores:
        lines = _format_sequence_lines(scores)
    elif "detection" in scores:
        lines = _format_drone_lines(scores)
    else:
        lines = _format_scene_lines(scores)
    return "\n".join([heading, "", *lines])


def list_warnings(scores: dict[str, Any], split: str, protocol: dict[str, Any]) -> list[str]:
    """Return a message for each score that the split's labels or the detections cannot support.

    Args:
        scores: The result of ``SceneScores.compute`` or ``DroneScores.compute``.
        split: The name of the split.
        protocol: The segmenter's protocol.
    """
    if "detection" in scores:
        if not scores["detection"]["boxes"]:
            return [
                f"The scored frames of {split} show no drone, so F1 cannot judge the model or a threshold."
            ]
        if not scores["detection"]["hits"]:
            return [
                f"No drone of {split} is detected, so the threshold {protocol['threshold']:g} has no support."
            ]
        return []
    absent_names = [
        name for name, row in zip(scores["iou"], scores["confusion"], strict=True) if not any(row)
    ]
    if not absent_names:
        return []
    return [
        f"No scored label of {split} shows {', '.join(absent_names)}. "
        "Such a class has an IoU of 0 if it is predicted, and none otherwise."
    ]


def describe_tolerance(tolerance: float) -> str:
    """Return a boundary tolerance with its unit. A value between 0 and 1 is a fraction of the diagonal."""
    return f"{100 * tolerance:g}% of the diagonal" if 0 < tolerance < 1 else f"{tolerance:g} px"


def describe_feed(protocol: dict[str, Any]) -> str:
    """Return a phrase on how frames are fed to the network, with the thresholds of a detection model."""
    tile_size = protocol["tile"]
    tile_kind = "fitted tiles" if "fitted" in protocol else "tiles"
    feed_phrases = {
        "tiled": f"{tile_kind} of {tile_size} at stride {protocol['stride']}",
        "whole": "whole frames",
        "stretched": f"frames stretched to {tile_size}×{tile_size}",
    }
    thresholds = [f"{key} {protocol[key]:g}" for key in ("threshold", "outline") if key in protocol]
    augmentations = [f"test-time augmentation ({protocol['tta']})"] if "tta" in protocol else []
    return ", ".join([feed_phrases[protocol["feed"]], *augmentations, *thresholds])


def format_drone_rows(scores: dict[str, Any], size_bands: dict[str, int]) -> dict[str, dict[str, list[str]]]:
    """Format the table of each family in ``DRONE_COLUMNS``.

    Args:
        scores: The result of ``DroneScores.compute``.
        size_bands: The lower bound of each size band, in pixels.

    Returns:
        By family and then by non-empty group of frames, the cells: the frame count, and then the scores.
    """
    lower_bounds = list(size_bands.values())
    ranges = [f"{lower} to {upper} px" for lower, upper in pairwise(lower_bounds)]
    ranges.append(f"from {lower_bounds[-1]} px")
    band_labels = {
        name: f"{name} ({size_range})" for name, size_range in zip(size_bands, ranges, strict=True)
    }
    groups = {
        band_labels.get(name, name.replace("_", " ")): group
        for name, group in {"all": scores, **scores["by_modality"], **scores["by_size"]}.items()
        if group["images"]
    }

    def format_cell(key: str, value: float | None) -> str:
        return f"{value:.2f}" if key == "false_alarms_per_frame" else format_percent(value)

    return {
        family: {
            label: [f"{group['images']:,}", *(format_cell(key, group[family][key]) for key in columns)]
            for label, group in groups.items()
        }
        for family, (_, columns) in DRONE_COLUMNS.items()
    }


def _format_drone_lines(scores: dict[str, Any]) -> list[str]:
    lines = []
    for family, rows in format_drone_rows(scores, scores["protocol"]["size_bands"]).items():
        title, columns = DRONE_COLUMNS[family]
        lines.append(title)
        for label, cells in {"": ["Frames", *columns.values()], **rows}.items():
            lines.append(f"  {label:<22}" + "".join(f"{cell:>14}" for cell in cells))
        lines.append("")
    return [*lines, "Scores are in percent, and false alarms are per frame."]


def _format_sequence_lines(scores: dict[str, Any]) -> list[str]:
    headers = ["Frames", "State accuracy", "With penalty", "Tracks", "F1 of boxes", "F1 of tracks"]
    rows = [["", *headers, "False tracks", "Id switches"]]
    for label, group in [*scores["sequences"].items(), ("all", scores)]:
        accuracies = [format_percent(group[key]) for key in ("state_accuracy", "penalised_state_accuracy")]
        f1_scores = [format_percent(group[family]["f1"]) for family in ("detection", "tracked")]
        error_counts = [f"{group[key]:,}" for key in ("false_tracks", "id_switches")]
        rows.append(
            [label, f"{group['images']:,}", *accuracies, f"{group['tracks']:,}", *f1_scores, *error_counts]
        )
    return [
        *align_rows(rows),
        "",
        "Scores are in percent. State accuracy is a mean over the sequences.",
        "",
        *align_rows(_format_track_rows(scores)),
    ]


def _format_track_rows(scores: dict[str, Any]) -> list[list[str]]:
    """Return the label and the value of each overall score of the drone reports."""

    def format_number(value: float | None, decimals: int) -> str:
        return "–" if value is None else f"{value:,.{decimals}f}"

    tracked = scores["tracked"]
    first_report = scores["first_report"]
    drone_count = first_report["drones"]
    return [
        ["Precision of tracks (%)", format_percent(tracked["precision"])],
        ["Recall of tracks (%)", format_percent(tracked["recall"])],
        ["F1 of tracks (%)", format_percent(tracked["f1"])],
        ["Average precision (%)", format_percent(scores["precision_recall"]["average_precision"])],
        [
            f"False alarms per frame, in {scores['drone_free_images']:,} frames of sequences without a drone",
            format_number(tracked["false_alarms_per_drone_free_frame"], 3),
        ],
        [
            f"False tracks per hour, from {scores['seconds'] / 60:,.1f} minutes",
            format_number(scores["false_tracks_per_hour"], 1),
        ],
        ["Drones reported", f"{drone_count - first_report['missed']:,} of {drone_count:,}"],
        ["Drones reported within 1 s", f"{first_report['within_one_second']:,} of {drone_count:,}"],
        ["Median time to a first report (s)", format_number(first_report["median_seconds"], 2)],
        ["Longest time to a first report (s)", format_number(first_report["max_seconds"], 2)],
    ]


def _format_scene_lines(scores: dict[str, Any]) -> list[str]:
    protocol = scores["protocol"]
    class_rows = {
        name if name in protocol["scored_classes"] else f"{name} (not in the means)": iou
        for name, iou in scores["iou"].items()
    }
    overall_rows = {"mIoU": scores["miou"], "mF1": scores["mf1"], "OA": scores["oa"]}
    for class_set in ("small", "rare"):
        if names := protocol[f"{class_set}_classes"]:
            overall_rows[f"mIoU, {class_set} ({', '.join(names)})"] = scores[f"{class_set}_miou"]
    overall_rows[f"Boundary F ({describe_tolerance(protocol['boundary_tolerance'])})"] = scores["boundary_f"]
    label_width = max(map(len, [*class_rows, *overall_rows]))

    def format_rows(rows: dict[str, float | None]) -> list[str]:
        return [f"{label:<{label_width}}  {format_percent(score):>6}" for label, score in rows.items()]

    return [f"{'Class':<{label_width}}   IoU %", *format_rows(class_rows), "", *format_rows(overall_rows)]
