"""The charts of a drone dataset: Figures 4 and 5 of the ThinDyUNet paper."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from uavseg.data.statistics import FRAME_HEIGHT, FRAME_WIDTH, TARGET_AREA, TARGET_X, TARGET_Y
from uavseg.reports.plots import encode_png, style_axes

POSITION_BIN_COUNT = 32
SIZE_BIN_EDGE_COUNT = 40


def plot_drone_positions(frames_by_split: dict[str, np.ndarray]) -> bytes:
    """Plot a 2D histogram of the drones' normalized centers as a PNG (Figure 4).

    Args:
        frames_by_split: For each panel, the rows of the split's statistics for the frames with a drone.
    """
    figure = Figure(figsize=(4.0 * len(frames_by_split), 3.2), layout="constrained")
    panels = figure.subplots(1, len(frames_by_split), squeeze=False)[0]
    for axes, (split, frames) in zip(panels, frames_by_split.items(), strict=True):
        x = (frames[:, TARGET_X] + 0.5) / frames[:, FRAME_WIDTH]
        y = (frames[:, TARGET_Y] + 0.5) / frames[:, FRAME_HEIGHT]
        counts = np.histogram2d(y, x, POSITION_BIN_COUNT, range=((0, 1), (0, 1)))[0]
        heatmap = axes.imshow(
            counts, extent=(0, 1, 1, 0), norm=LogNorm(1, max(10, counts.max())), aspect="auto"
        )
        axes.set(title=split, xlabel="x / width", ylabel="y / height")
        figure.colorbar(heatmap, ax=axes, label="Frames")
    return encode_png(figure)


def plot_drone_sizes(frames_by_split: dict[str, np.ndarray]) -> bytes:
    """Plot a histogram of the drones' areas, in percent of the frame, as a PNG (Figure 5).

    Args:
        frames_by_split: For each panel, the rows of the split's statistics for the frames with a drone.
    """
    percentages_by_split = {
        split: 100 * frames[:, TARGET_AREA] / frames[:, FRAME_WIDTH] / frames[:, FRAME_HEIGHT]
        for split, frames in frames_by_split.items()
    }
    all_percentages = np.concatenate(list(percentages_by_split.values()))
    bin_edges = np.geomspace(all_percentages.min() / 1.1, all_percentages.max() * 1.1, SIZE_BIN_EDGE_COUNT)
    figure = Figure(figsize=(4.0 * len(frames_by_split), 3.0), layout="constrained")
    panels = figure.subplots(1, len(frames_by_split), squeeze=False)[0]
    for axes, (split, percentages) in zip(panels, percentages_by_split.items(), strict=True):
        axes.hist(percentages, bin_edges)
        axes.set(title=split, xscale="log", xlabel="Drone's share of the frame (%)", ylabel="Frames")
        style_axes(axes)
    return encode_png(figure)
