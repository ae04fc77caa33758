"""The abstract base class of data set layouts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from uavseg.data.index import SPLIT_BY_SPELLING, DataIndex, Sample
from uavseg.data.labels import LabelCoding
from uavseg.data.layouts.search import list_subdirectories
from uavseg.errors import UserError
from uavseg.structures import Classes

if TYPE_CHECKING:
    from uavseg.config.schemas import DatasetSettings

# How many directory levels below dataset.root the data set may be.
_MAX_ROOT_DEPTH = 3
# The members that releases up to 0.2.0 named differently. An override of an old name would have no effect.
_RENAMED_MEMBERS = {
    "expected": "expected_structure",
    "find_top": "find_dataset_root",
    "holds_data": "is_dataset_root",
    "index": "build_index",
    "is_whole": "has_published_size",
    "not_found": "build_not_found_error",
}


class Layout(ABC):
    """The directory structure and label format of one kind of data set.

    A subclass sets :attr:`expected_structure` and implements :meth:`is_dataset_root`, :meth:`read_classes`
    and :meth:`find_samples`. A YAML file in the ``dataset`` config group names it as ``_target_``, with the
    constructor arguments. ``uavseg.data.layouts.aeroscapes`` is a short example.

    Args:
        name: The name of the data set in runs, tables and messages.
        root: The directory of the data set, or a directory that its archive was extracted into.
        unscored: The names of the classes to exclude from mIoU. None keeps the data set's default.
        small: The names of the classes of small-object mIoU. None keeps the default.
        rare: The names of the classes of rare-class mIoU. None keeps the default.
    """

    expected_structure: ClassVar[str]
    """The directories that the layout requires, for error messages."""

    published_sizes: ClassVar[dict[str, int]] = {}
    """The number of images in each split of the published data set, where it is known."""

    is_benchmark: ClassVar[bool] = False
    """Whether the splits are published. Overlap in a complete copy is then recorded instead of rejected."""

    accepts_declared_overlap: ClassVar[bool] = False
    """Whether overlap is recorded instead of rejected if :meth:`describe_overlaps` reports any."""

    group_kind: ClassVar[str] = "subdirectory"
    """What :meth:`get_group` names, for messages."""

    has_independent_images: ClassVar[bool] = False
    """Whether no two images show one scene, so that folds by image are not recorded as overlap."""

    selects_folds: ClassVar[bool] = False
    """Whether :meth:`find_samples` already applies the ``folds`` and ``fold`` that :meth:`configure` got."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Raise ``TypeError`` if the subclass defines a member under its name in an earlier release."""
        super().__init_subclass__(**kwargs)
        renames = [
            f"{old_name} to {new_name}"
            for old_name, new_name in _RENAMED_MEMBERS.items()
            if getattr(cls, old_name, None) is not getattr(Layout, old_name, None)
        ]
        if renames:
            raise TypeError(
                f"{cls.__qualname__} defines members that Layout no longer uses. Rename {', '.join(renames)}."
            )

    def __init__(
        self,
        *,
        name: str,
        root: str | Path,
        unscored: Sequence[str] | None = None,
        small: Sequence[str] | None = None,
        rare: Sequence[str] | None = None,
    ) -> None:
        self.name = name
        self.root = Path(root).expanduser()
        self.class_sets: dict[str, Any] = {
            option: (names,) if isinstance(names, str) else tuple(map(str, names))
            for option, names in {"unscored": unscored, "small": small, "rare": rare}.items()
            if names is not None
        }

    def configure(self, settings: DatasetSettings, cache_dir: Path | None) -> None:  # noqa: B027
        """Receive the settings that are not constructor arguments, before :meth:`build_index` is called.

        Args:
            settings: The ``dataset`` config group.
            cache_dir: The root directory of the cache, if the caller has one.
        """

    @abstractmethod
    def is_dataset_root(self, directory: Path) -> bool:
        """Return whether ``directory`` directly contains a data set in this layout."""

    @abstractmethod
    def read_classes(self, dataset_root: Path) -> tuple[Classes, LabelCoding]:
        """Return the classes, and how the masks store them."""

    @abstractmethod
    def find_samples(self, dataset_root: Path, notes: list[str]) -> Mapping[str, Sequence[Sample]]:
        """List the labeled samples, without decoding them.

        Args:
            dataset_root: The result of :meth:`find_dataset_root`.
            notes: A list to append messages for the user to, such as which files were skipped.

        Returns:
            The samples of ``train``, ``val`` and ``test``, in a deterministic order. A split may be missing.
        """

    def describe_overlaps(self, dataset_root: Path, splits: Mapping[str, Sequence[Sample]]) -> list[str]:
        """Return a sentence for each overlap between the splits that is known without decoding images.

        Args:
            dataset_root: The result of :meth:`find_dataset_root`.
            splits: The non-empty splits from :meth:`find_samples`.
        """
        return []

    def get_group(self, sample: Sample) -> str | None:
        """Return the name of the samples that cross-validation keeps in one fold, or None for no group.

        By default it is the directory part of the sample's name, without a split or a modality.
        """
        directories = sample.name.split("/")[:-1]
        if directories and directories[0].lower() in SPLIT_BY_SPELLING:
            del directories[0]
        if directories and directories[-1].lower() == sample.modality:
            del directories[-1]
        return "/".join(directories) or None

    def build_index(self) -> DataIndex:
        """Locate the data set and list its classes and samples.

        Raises:
            UserError: ``root`` contains no data set in this layout, several, or one without labeled samples.
        """
        dataset_root = self.find_dataset_root()
        classes, coding = self.read_classes(dataset_root)
        classes = replace(classes, **self.class_sets)
        notes: list[str] = []
        splits = {
            split: samples for split, samples in self.find_samples(dataset_root, notes).items() if samples
        }
        if not splits:
            cause = " ".join([f"{dataset_root} has no images with masks.", *notes[:2]])
            raise self.build_not_found_error(cause)
        # A list, so that every split can add its note.
        size_checks = [self.has_published_size(split, len(splits[split]), notes) for split in splits]
        is_complete = all(size_checks)
        overlaps = self.describe_overlaps(dataset_root, splits)
        is_published_split = self.is_benchmark and is_complete
        has_accepted_overlap = self.accepts_declared_overlap and bool(overlaps)
        return DataIndex(
            name=self.name,
            root=dataset_root,
            classes=classes,
            coding=coding,
            splits=splits,
            notes=notes,
            is_partial=not is_complete,
            overlaps=overlaps,
            allows_overlap=is_published_split or has_accepted_overlap,
        )

    def has_published_size(self, split: str, sample_count: int, notes: list[str]) -> bool:
        """Return whether a split has the published number of images, or True if that number is unknown.

        Args:
            split: The name of the split.
            sample_count: Its number of samples in this copy.
            notes: A list to which a message is appended if the numbers differ.
        """
        published_count = self.published_sizes.get(split, sample_count)
        if published_count != sample_count:
            notes.append(
                f"The {split} split of {self.name} has {published_count} images, but this copy has "
                f"{sample_count}, so its scores are not comparable with published ones."
            )
        return published_count == sample_count

    def find_dataset_root(self) -> Path:
        """Return ``root``, or the directory below it that contains the data, since archives often add levels.

        Raises:
            UserError: No directory satisfies :meth:`is_dataset_root`, or several at the same depth do.
        """
        if not self.root.is_dir():
            raise self.build_not_found_error(f"There is no directory {self.root.absolute()}.")
        directories = [self.root]
        for _ in range(_MAX_ROOT_DEPTH + 1):
            matches = [directory for directory in directories if self.is_dataset_root(directory)]
            if len(matches) > 1:
                raise UserError(
                    f"{self.root} contains several data sets, such as {matches[0]} and {matches[1]}. "
                    "Give one of them as the root."
                )
            if matches:
                return matches[0]
            directories = [child for directory in directories for child in list_subdirectories(directory)]
        raise self.build_not_found_error(f"{self.root.absolute()} does not contain the '{self.name}' layout.")

    def build_not_found_error(self, cause: str) -> UserError:
        """Build an error from the sentence ``cause``, the expected structure and how to set the root."""
        return UserError(
            f"{cause} The '{self.name}' layout is {self.expected_structure}. Put the data there, or give its "
            "path with dataset.root=DIR (--root DIR for eval and check). For downloads, see docs/data.md."
        )
