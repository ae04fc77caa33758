"""The class lists and split declarations of YOLO data sets: data.yaml, ``*.names`` and classes.txt."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from uavseg.data.annotations.file_index import FileTree
from uavseg.data.annotations.path_names import is_distinctive_name, parse_split
from uavseg.data.annotations.report import AnnotationReport
from uavseg.data.annotations.text_files import read_lines, read_text
from uavseg.errors import UserError

CLASS_LIST_NAMES = ("classes.txt", "labels.txt")


@dataclass(eq=False)
class YoloConfig:
    """One data.yaml or class list.

    Attributes:
        path: The file.
        class_names: The class names by decimal index.
        split_paths: For each image directory or list file that the file declares, its splits.
        has_keypoints: Whether keypoints follow the box in each row.
    """

    path: Path
    class_names: dict[str, str]
    split_paths: dict[Path, set[str]] = field(default_factory=dict)
    has_keypoints: bool = False


def load_yolo_configs(tree: FileTree, report: AnnotationReport) -> list[YoloConfig]:
    """Load every data.yaml and class list below the root, in order of precedence.

    Args:
        tree: The files of the source.
        report: Receives a warning for each declared split path that does not exist.

    Raises:
        UserError: A YAML file is malformed.
    """
    configs = []
    for path in tree.list_files({".yaml", ".yml"}):
        try:
            content = yaml.load(read_text(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            cause = " ".join(str(error).split())
            raise UserError(f"{path} is not valid YAML: {cause}. Correct it.") from error
        if isinstance(content, dict):
            split_paths = _parse_split_paths(path, content, tree, report)
            has_keypoints = "kpt_shape" in content
            configs.append(YoloConfig(path, _parse_class_names(content), split_paths, has_keypoints))
    text_lists = [path for path in tree.list_files({".txt"}) if path.name.lower() in CLASS_LIST_NAMES]
    for path in [*tree.list_files({".names", ".labels"}), *text_lists]:
        configs.append(YoloConfig(path, {str(index): name for index, name in enumerate(read_lines(path))}))
    return configs


def _parse_class_names(content: dict[str, Any]) -> dict[str, str]:
    names = content.get("names")
    if not isinstance(names, list | dict):
        return {}
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(index): name for index, name in pairs if isinstance(name, str)}


def _parse_split_paths(
    path: Path, content: dict[str, Any], tree: FileTree, report: AnnotationReport
) -> dict[Path, set[str]]:
    base = content["path"] if isinstance(content.get("path"), str) else ""
    split_paths: dict[Path, set[str]] = defaultdict(set)
    for key, value in content.items():
        split = parse_split([key])
        if not split:
            continue
        entries = value if isinstance(value, list) else [value]
        for entry in entries:
            # The args.yaml of a training run has `val: true`.
            if not isinstance(entry, str) or entry.lower() in ("", "~", "null", "none", "true", "false"):
                continue
            candidates = _generate_candidates(path.parent, base, entry, tree.root)
            if resolved := next((candidate for candidate in candidates if candidate.exists()), None):
                split_paths[resolved].add(split)
            else:
                report.warnings.append(
                    f"Ignored '{key}: {entry}' in {path}, since no such path exists below {tree.root}."
                )
    # `train: images` with `val: images` only satisfies the trainer, and declares no split.
    if all(len(splits) > 1 and "train" in splits for splits in split_paths.values()):
        return {}
    return dict(split_paths)


def _generate_candidates(directory: Path, base: str, entry: str, root: Path) -> Iterator[Path]:
    """Yield the paths below ``root`` that a split entry may mean, the most likely first.

    Args:
        directory: The directory of the YAML file.
        base: The value of ``path``, which often refers to another machine.
        entry: The value of ``train``, ``val`` or ``test``. Roboflow adds a spurious leading ``../``.
        root: The root of the source.
    """
    base = base.replace("\\", "/")
    entry = entry.replace("\\", "/")
    relative_entry = re.sub(r"^(\.\./)+", "", entry)
    absolute_root = os.path.normpath(root.absolute())
    for candidate in (Path(base, relative_entry), Path(base, entry), Path(relative_entry), Path(entry)):
        absolute_path = Path(os.path.normpath((directory / candidate).absolute()))
        if absolute_path.is_relative_to(absolute_root):
            yield root / absolute_path.relative_to(absolute_root)
    declared_path = PureWindowsPath(base, entry)
    parts = [part for part in declared_path.parts if part not in (declared_path.anchor, "..")]
    # A suffix keeps the last distinctive name, so that a missing test/images never matches images.
    entry_start = 0 if PureWindowsPath(entry).anchor else len(parts) - len(Path(relative_entry).parts)
    distinctive_indices = [index for index, part in enumerate(parts) if is_distinctive_name(part)]
    for start in range(max([entry_start, *distinctive_indices]) + 1):
        for ancestor in (directory, *directory.parents):
            if ancestor.is_relative_to(root):
                yield ancestor.joinpath(*parts[start:])


class ClassListIndex:
    """Selects the class list of each label file, for sources that contain several data sets.

    Args:
        configs: All class lists, in order of precedence.
        data_files: All label files and images. The scope of a list is the nearest directory at or above it
            that contains one of them.
    """

    def __init__(self, configs: list[YoloConfig], data_files: list[Path]) -> None:
        data_directories = {
            ancestor
            for directory in {path.parent for path in data_files}
            for ancestor in (directory, *directory.parents)
        }
        self._by_scope: dict[Path, list[YoloConfig]] = defaultdict(list)
        self._by_ancestor: dict[Path, list[YoloConfig]] = defaultdict(list)
        self._selected: dict[tuple[Path, Path], YoloConfig | None] = {}
        for config in configs:
            if not config.class_names:
                continue
            scopes = [directory for directory in config.path.parents if directory in data_directories]
            if scopes:
                self._by_scope[scopes[0]].append(config)
            for scope in scopes:
                self._by_ancestor[scope].append(config)

    def select_config(self, label_file: Path, image: Path) -> YoloConfig | None:
        """Return the innermost list whose scope contains either file, or else the nearest list.

        Args:
            label_file: A YOLO label file.
            image: Its image.

        Raises:
            UserError: Equally near lists assign different classes to an index.
        """
        key = (label_file.parent, image.parent)
        if key not in self._selected:
            ancestors = sorted([*label_file.parents, *image.parents], key=lambda path: -len(path.parts))
            groups = (index.get(path) for index in (self._by_scope, self._by_ancestor) for path in ancestors)
            configs = next(filter(None, groups), None)
            self._selected[key] = _resolve_tie(configs, label_file, image) if configs else None
        return self._selected[key]


def _resolve_tie(configs: list[YoloConfig], label_file: Path, image: Path) -> YoloConfig:
    """Prefer a YAML file that declares the image's directory. The remaining lists must agree."""
    declaring = [config for config in configs if not config.split_paths.keys().isdisjoint(image.parents)]
    selected, *others = declaring or configs
    for other in others:
        if _has_conflict(selected, other):
            raise UserError(
                f"{selected.path} and {other.path} list different classes, and both apply to {label_file}. "
                "Remove one, or move each list into the directory of its data set."
            )
    return selected


def _has_conflict(selected: YoloConfig, other: YoloConfig) -> bool:
    """Return whether two lists disagree. Lists of different file types may spell a class differently."""
    is_same_type = selected.path.suffix == other.path.suffix
    selected_names = {name.casefold() for name in selected.class_names.values()}
    return any(
        is_same_type or name.casefold() in selected_names
        for index, name in other.class_names.items()
        if selected.class_names.get(index, name).casefold() != name.casefold()
    )
