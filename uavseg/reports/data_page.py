"""The report of ``uavseg check``. For drones, it reproduces Table 1 of the ThinDyUNet paper."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from uavseg.data.clips import ClipSamples
from uavseg.data.index import DataIndex
from uavseg.data.overlap import find_overlap
from uavseg.data.statistics import (
    FRAME_HEIGHT,
    FRAME_WIDTH,
    TARGET_AREA,
    TARGET_COUNT,
    SplitStatistics,
    compute_split_statistics,
)
from uavseg.data.target_window import find_target_window
from uavseg.errors import UserError
from uavseg.io.bundles import publish_bundle
from uavseg.io.manifest import OutputManifest, SourceResult, open_manifest
from uavseg.reports.data_plots import plot_drone_positions, plot_drone_sizes
from uavseg.reports.map_blocks import render_map_section
from uavseg.runtime.drawing import overlay_mask
from uavseg.structures import DRONE_CLASSES
from uavseg.utils.arrays import sample_evenly
from uavseg.utils.console import format_percent
from uavseg.utils.html import embed_image, encode_data_uri, render_template

SAMPLES_PER_SPLIT = 4
MAX_SAMPLE_SIZE = 480
PUBLISHED_DRONE_STATISTICS = (
    "Published for the ThinDyUNet paper's data set (Table 1): 304,677 train, 126,360 val and 174,008 test "
    "images; 308,144 visible and 296,901 infrared; all 1920×1080."
)


@dataclass(frozen=True)
class DataReport:
    """The statistics and the problems of a dataset.

    Attributes:
        index: The dataset.
        statistics: The statistics of each split.
        problems: A message for each defect that would stop training.
        accepted_overlaps: A sentence for each overlap between splits that does not stop training.
        title: The dataset's display name.
    """

    index: DataIndex
    statistics: dict[str, SplitStatistics]
    problems: list[str]
    accepted_overlaps: list[str]
    title: str

    @classmethod
    def from_index(cls, index: DataIndex, cache_dir: Path, title: str | None = None) -> Self:
        """Read every image and mask of a dataset, and search its splits for overlap.

        Args:
            index: The dataset.
            cache_dir: Where statistics and image hashes are cached by content.
            title: The display name; by default the dataset's name.
        """
        if index.has_videos:
            raise UserError(
                f"check reads images with masks, but {index.root} has videos with boxes. To check those "
                "files, train on them with recipe=video budget=smoke."
            )
        statistics = {split: compute_split_statistics(index, split, cache_dir) for split in index.splits}
        problems = [problem for split in statistics for problem in statistics[split].problems]
        problems += [
            f"Every pixel of the {split} masks is ignored. Check the masks against the class table."
            for split, split_statistics in statistics.items()
            if len(split_statistics.measurements) and not split_statistics.class_pixels.any()
        ]
        overlap = find_overlap(index, cache_dir)
        problems += overlap.iterate_problems()
        return cls(index, statistics, problems, overlap.list_accepted_overlaps(), title or index.name)

    def format_text(self) -> str:
        """Format the table of statistics and the accepted overlaps for the terminal."""
        rows = {"": [*self.statistics, "all"], **self._build_rows()}
        name_width = max(map(len, rows))
        lines = [f"{self.title} in {self.index.root}", ""]
        for name, cells in rows.items():
            lines.append(name.ljust(name_width) + "".join(f"{cell:>12}" for cell in cells))
        lines.append("")
        lines += [f"Accepted overlap: {sentence}" for sentence in self.accepted_overlaps]
        lines.append(self._published_note)
        return "\n".join(lines).rstrip()

    def write(self, directory: Path) -> Path:
        """Write the HTML page and its figures as PNG files to ``directory``, and return the page's path."""
        figures = self._plot_figures()
        page = render_template(
            "uavseg.reports",
            "data",
            title=f"Data set: {self.title}",
            root=self.index.root,
            notes=self.index.notes,
            problems=self.problems,
            accepted_overlaps=self.accepted_overlaps,
            splits=list(self.statistics),
            rows=self._build_rows(),
            published_note=self._published_note,
            figures=figures,
            map_section=render_map_section(self.index),
            class_names=self.index.classes.names,
            class_colors=self.index.classes.colors,
            is_drone_dataset=self._is_drone_dataset,
            samples={split: self._embed_samples(split) for split in self.statistics},
        )
        bundle = {"report.html": page.encode(errors="backslashreplace")}
        bundle |= {f"{name}.png": content for name, content in figures.items()}
        result = SourceResult("check", f"{self.index.name} {self.index.root.resolve()}", "report")
        with open_manifest(directory) as manifest:
            _adopt_released_report(manifest, result, f"Data set: {self.index.name}", list(bundle))
            stem = publish_bundle(manifest, result, bundle, _get_bundle_path)
        return directory / f"{stem}.html"

    @property
    def _is_drone_dataset(self) -> bool:
        return self.index.classes.names == DRONE_CLASSES.names

    @property
    def _published_note(self) -> str:
        is_published_dataset = self.index.name == "drones" and not self.index.is_partial
        return PUBLISHED_DRONE_STATISTICS if is_published_dataset else ""

    def _build_rows(self) -> dict[str, list[str]]:
        """Return, by the name of a statistic, its formatted value for each split and then for all splits."""
        split_counts = [self._count_modalities(split) for split in self.statistics]
        total_counts: Counter[str | None] = sum(split_counts, Counter())
        modalities = sorted(filter(None, total_counts))
        split_statistics = list(self.statistics.values())
        total_statistics = SplitStatistics(
            np.concatenate([statistics.measurements for statistics in split_statistics])
        )
        columns = [
            {
                "Images": f"{counts.total():,}",
                **{f"  {modality}": f"{counts[modality]:,}" for modality in modalities},
                **self._format_statistics(statistics),
            }
            for statistics, counts in zip(
                [*split_statistics, total_statistics], [*split_counts, total_counts], strict=True
            )
        ]
        return {name: [column[name] for column in columns] for name in columns[0]}

    def _count_modalities(self, split: str) -> Counter[str | None]:
        samples = self.index.splits[split]
        if not isinstance(samples, ClipSamples):
            return Counter(sample.modality for sample in samples)
        return sum((Counter({clip.modality: len(clip.image_names)}) for clip in samples.clips), Counter())

    def _format_statistics(self, statistics: SplitStatistics) -> dict[str, str]:
        frames = statistics.measurements
        common_sizes = [f"{width}×{height}" for (width, height), _ in statistics.size_counts.most_common(1)]
        cells = {
            "Commonest size": next(iter(common_sizes), "–"),
            "Different sizes": str(len(statistics.size_counts)),
        }
        pixel_count = (frames[:, FRAME_WIDTH].astype(np.int64) * frames[:, FRAME_HEIGHT]).sum()
        pixels_by_class = dict(zip(self.index.classes.names, statistics.class_pixels, strict=True))
        if self._is_drone_dataset:
            areas = statistics.target_measurements[:, TARGET_AREA]
            cells["Frames with no drone"] = f"{len(frames) - len(areas):,}"
            cells["Blobs in the masks"] = f"{frames[:, TARGET_COUNT].sum():,}"
            cells["Median drone, in pixels"] = f"{np.median(areas):,.0f}" if len(areas) else "–"
        else:
            pixels_by_class["(ignored)"] = pixel_count - statistics.class_pixels.sum()
        for name, count in pixels_by_class.items():
            cells[f"% {name}"] = format_percent(count / pixel_count if pixel_count else None)
        return cells

    def _plot_figures(self) -> dict[str, bytes]:
        if not self._is_drone_dataset:
            return {}
        frames_by_split = {
            split: statistics.target_measurements
            for split, statistics in self.statistics.items()
            if len(statistics.target_measurements)
        }
        if not frames_by_split:
            return {}
        return {
            "positions": plot_drone_positions(frames_by_split),
            "sizes": plot_drone_sizes(frames_by_split),
        }

    def _embed_samples(self, split: str) -> dict[str, str]:
        """Return, by sample name, the data URI of an image next to its label overlay."""
        data_uris = {}
        samples = self.index.splits[split]
        for sample_index in sample_evenly(len(samples), SAMPLES_PER_SPLIT, include_endpoints=True):
            sample = samples[sample_index]
            try:
                image, labels = self.index.read_sample(sample)
            except UserError:
                continue  # already listed in self.problems
            if self._is_drone_dataset:
                window = find_target_window(labels)
                image = image[window]
                labels = labels[window]
            image_pair = np.hstack([image, overlay_mask(np.array(image), labels, self.index.classes)])
            data_uris[sample.name] = embed_image(image_pair, "jpeg", 2 * MAX_SAMPLE_SIZE)
        return data_uris


def _get_bundle_path(stem: str, file_name: str) -> str:
    """Give a figure the number of its report: ``sizes-2.png`` for the stem ``report-2``."""
    return file_name.replace(".", f"{stem.removeprefix('report')}.")


def _adopt_released_report(
    manifest: OutputManifest, result: SourceResult, title: str, paths: list[str]
) -> None:
    """Add a page of releases up to 0.2 to the manifest if it has this title, with the figures it embeds."""
    page_path, *figure_paths = paths
    page_file = manifest.directory / page_path
    if manifest.has_results(result.command) or manifest.is_listed(page_path) or not page_file.is_file():
        return
    page = page_file.read_text(encoding="utf-8", errors="replace")
    if f"<title>{title} · uavseg</title>" not in page or not page.rstrip().endswith("</html>"):
        return
    result = manifest.begin_result(replace(result))
    manifest.adopt_file(result, page_path)
    for path in figure_paths:
        file = manifest.directory / path
        if file.is_file() and encode_data_uri(file.read_bytes()) in page:
            manifest.adopt_file(result, path)
