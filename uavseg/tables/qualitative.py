"""Figures that compare the rows' predictions, on images that are selected independently of any model."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uavseg.runs.components import EVALUATION
from uavseg.runs.provenance import get_component_state
from uavseg.runs.run import Run
from uavseg.structures import Classes
from uavseg.tables.definition import TableDefinition
from uavseg.tables.expansion import TableEntry, group_by_dataset
from uavseg.tables.results import select_finished_runs
from uavseg.utils.console import show_progress
from uavseg.utils.files import write_atomically
from uavseg.utils.hashing import hash_json

CACHE_FORMAT = 1
PANEL_INCHES = 1.8

type _GridColumn = tuple[str, list[np.ndarray]]


def render_prediction_grids(definition: TableDefinition, entries: Sequence[TableEntry]) -> dict[str, bytes]:
    """Draw images, their labels and each row's predictions in a grid, cached in ``cache_dir``.

    Args:
        definition: Gives the number of images and their split.
        entries: The table's runs. The first finished seed represents its row.

    Returns:
        A PNG file for each dataset that has finished runs.
    """
    figures = {}
    split = definition.main_split
    for dataset, dataset_entries in group_by_dataset(entries).items():
        # The models of the other folds were trained on the first fold's val images.
        runs = select_finished_runs([entry for entry in dataset_entries if entry.fold in (None, 0)])
        if not runs:
            continue
        model_ids = [(row, run.key, run.metrics_file.stat().st_mtime_ns) for row, run in runs.items()]
        key = hash_json(CACHE_FORMAT, get_component_state(EVALUATION), model_ids, split, definition.pictures)
        cache_file = Path(entries[0].run.config.cache_dir, "pictures", f"{key[:16]}.png")
        if not cache_file.exists():
            columns = _predict_columns(runs, split, definition.pictures)
            figure = _draw_grid(columns, dataset_entries[0].run.dataset.index.classes)
            with write_atomically(cache_file) as temporary_path:
                temporary_path.write_bytes(figure)
        figures[dataset] = cache_file.read_bytes()
    return figures


def _predict_columns(runs: dict[str, Run], split: str, image_count: int) -> list[_GridColumn]:
    """Return the title and the RGB images of each column: inputs, labels, then each row's predictions."""
    from uavseg.data.frames import SourceFrames
    from uavseg.reports.examples import MAX_EXAMPLE_SIZE, predict_examples
    from uavseg.runtime.drawing import colorize_mask
    from uavseg.runtime.segmenter import load_segmenter
    from uavseg.utils.device import get_local_device_name

    first_run = next(iter(runs.values()))
    index = first_run.dataset.index
    crop_size = first_run.config.budget.validation_side or MAX_EXAMPLE_SIZE
    frames = SourceFrames(index, index.get_split(split))
    prediction_columns = []
    for row, run in show_progress(runs.items(), "Predicting"):
        device = get_local_device_name(run.config.trainer.device)
        segmenter = load_segmenter(run.model_file, device=device, trusted_code=run.config.trusted_code)
        examples = predict_examples(frames, segmenter, image_count, crop_size)
        prediction_columns.append(
            (row, [colorize_mask(example.prediction, index.classes) for example in examples])
        )
    return [
        ("Image", [example.image for example in examples]),
        ("Labels", [colorize_mask(example.labels, index.classes) for example in examples]),
        *prediction_columns,
    ]


def _draw_grid(columns: Sequence[_GridColumn], classes: Classes) -> bytes:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    from uavseg.reports.plots import encode_png

    row_count = len(columns[0][1])
    figure = Figure((PANEL_INCHES * len(columns), PANEL_INCHES * row_count + 0.8), layout="constrained")
    grid = figure.subplots(row_count, len(columns), squeeze=False)
    for (title, images), panels in zip(columns, grid.T, strict=True):
        panels[0].set_title(textwrap.fill(title, 22), fontsize=9, parse_math=False)
        for axes, image in zip(panels, images, strict=True):
            axes.imshow(image, interpolation="antialiased" if title == "Image" else "nearest")
            axes.set_axis_off()
    swatches = [Patch(color=f"#{bytes(color).hex()}") for color in classes.colors]
    legend = figure.legend(
        swatches,
        classes.names,
        loc="outside lower center",
        ncols=min(len(swatches), len(columns)),
        frameon=False,
    )
    for text in legend.texts:
        text.set_parse_math(False)
    return encode_png(figure)
