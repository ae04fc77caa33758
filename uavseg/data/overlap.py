"""Detection of images and recordings that occur in more than one split of a data set."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from uavseg.data.clips import Clip, ClipSamples
from uavseg.data.image_set import ImageMatch, ImageSet
from uavseg.data.index import DataIndex
from uavseg.errors import UserError

logger = logging.getLogger(__name__)

_OPTION_ADVICE = "or accept and record the overlap with dataset.allow_overlap=true"
# Matches the part of an Anti-UAV clip name that identifies the recording.
_RECORDING_NAME = re.compile(
    r"""(?<![0-9a-z])(?:
        \d{8}_\d{6}_\d+(?=_\d)  # 20190925_213001_1_2
        | \d{13}_\d{6}(?=_\d)  # 3700000000002_110743_1
        | \d{2}_\d{4}(?=_\d{4}-\d{4})  # 01_1667_0001-1500
    )""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class SplitOverlap:
    """The images and recordings that occur in more than one split.

    Attributes:
        index: The data set.
        matches: For each (split, reference split), the images of the split with a duplicate in the reference.
        recordings: For each recording that occurs in several splits, one of its clips by split.
    """

    index: DataIndex
    matches: dict[tuple[str, str], list[ImageMatch]]
    recordings: dict[str, dict[str, Clip]]

    def summarize_findings(self) -> list[str]:
        """Return a sentence for each pair of splits that share images, and one for shared recordings."""
        sentences = [
            f"{len(matches):,} of {len(self.index.splits[split]):,} {split} images are copies or "
            f"near-identical frames of {reference_split} images."
            for (split, reference_split), matches in self.matches.items()
            if matches
        ]
        if self.recordings:
            sentences.append(
                f"{len(self.recordings):,} recording(s) have clips in more than one split, "
                f"such as {min(self.recordings)}."
            )
        return sentences

    def list_accepted_overlaps(self) -> list[str]:
        """Return a sentence for each overlap that is recorded with the scores."""
        findings = self.summarize_findings() if self.index.allows_overlap else []
        return [*self.index.overlaps, *findings]

    def iterate_problems(self) -> Iterator[str]:
        """Yield an error message for each duplicate and recording that the data set does not accept."""
        if self.index.allows_overlap:
            return
        for (split, reference_split), matches in self.matches.items():
            for match in matches:
                image = self.index.splits[split][match.image_index].image
                reference_image = self.index.splits[reference_split][match.reference_index].image
                relation = "the same image as" if match.is_exact else "near-identical to"
                yield (
                    f"{image} ({split}) is {relation} {reference_image} ({reference_split}), which "
                    "would inflate the scores. Remove one of them, keep each recording in one split, "
                    f"{_OPTION_ADVICE}."
                )
        for recording, clips in self.recordings.items():
            directories = " and ".join(f"{clip.image_directory} ({split})" for split, clip in clips.items())
            yield (
                f"{directories} are clips of one recording, {recording}, which would inflate the scores. "
                f"Move them into one split, {_OPTION_ADVICE}."
            )


def find_overlap(index: DataIndex, cache_dir: Path) -> SplitOverlap:
    """Compare val with train, and test with both.

    Args:
        index: The data set.
        cache_dir: The root directory of the cache of hashes and matches.
    """
    # The layouts of these have compared the blocks' positions on the ground, or the videos' names.
    if index.has_map_blocks or index.has_videos:
        return SplitOverlap(index, {}, {})
    splits = sorted(index.splits, key=lambda split: (split != "train", split != "val"))
    images = {split: ImageSet.from_samples(index.splits[split], cache_dir) for split in splits}
    matches = {
        (split, reference_split): images[split].find_matches(images[reference_split])
        for reference_split, split in combinations(splits, 2)
    }
    return SplitOverlap(index, matches, _find_shared_recordings(index))


def describe_overlap(index: DataIndex, cache_dir: Path) -> list[str]:
    """Return a sentence for each way in which the splits overlap, accepted or not.

    Args:
        index: The data set.
        cache_dir: The root directory of the cache of hashes and matches.
    """
    return [*index.overlaps, *find_overlap(index, cache_dir).summarize_findings()]


def check_overlap(index: DataIndex, cache_dir: Path) -> list[str]:
    """Reject overlap between the splits, or log a warning if the data set allows it.

    Args:
        index: The data set.
        cache_dir: The root directory of the cache of hashes and matches.

    Returns:
        A sentence for each accepted overlap.

    Raises:
        UserError: The splits share an image or a recording, and ``index.allows_overlap`` is false.
    """
    overlap = find_overlap(index, cache_dir)
    findings = overlap.summarize_findings()
    problem = next(overlap.iterate_problems(), None)
    if problem is not None:
        raise UserError(" ".join([problem, *findings, "uavseg check lists them all."]))
    for sentence in findings:
        logger.warning(f"{sentence} This is recorded with the scores.")
    return overlap.list_accepted_overlaps()


def find_recording_name(clip_name: str) -> str | None:
    """Return the part of an Anti-UAV clip's name that identifies its recording, or None for another name."""
    match = _RECORDING_NAME.search(clip_name)
    return None if match is None else match[0]


def _find_shared_recordings(index: DataIndex) -> dict[str, dict[str, Clip]]:
    recordings: dict[str, dict[str, Clip]] = defaultdict(dict)
    for split, samples in index.splits.items():
        if not isinstance(samples, ClipSamples):
            continue
        for clip in samples.clips:
            if recording := find_recording_name(clip.name):
                recordings[recording].setdefault(split, clip)
    return {recording: clips for recording, clips in recordings.items() if len(clips) > 1}
