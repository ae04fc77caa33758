"""Assigning a unique output name to each input file."""

from collections import defaultdict
from pathlib import Path

from uavseg.io.discovery import InputFile, is_video


def assign_output_names(inputs: list[InputFile]) -> list[Path]:
    """Return a relative path for each input, to which the suffix of an output is appended.

    The name is the path relative to the input's base directory, without its suffix. Names that collide,
    ignoring case, are made unique with parent directories, then with the suffix, then with a number.
    The masks of a video are written to a directory, so a video also keeps its suffix if another input's
    name has a parent directory of the same name.
    """
    names = [input_file.relative_path.with_suffix("") for input_file in inputs]
    directory_keys = {_get_collision_key(parent) for name in names for parent in name.parents}
    indexes_by_key: dict[str, list[int]] = defaultdict(list)
    for index, input_file in enumerate(inputs):
        if is_video(input_file.path) and _get_collision_key(names[index]) in directory_keys:
            names[index] = input_file.relative_path
        indexes_by_key[_get_collision_key(names[index])].append(index)

    used_keys = {key for key, indexes in indexes_by_key.items() if len(indexes) == 1}
    for indexes in indexes_by_key.values():
        if len(indexes) == 1:
            continue
        candidates = _disambiguate_names([inputs[index] for index in indexes])
        for index, candidate in zip(indexes, candidates, strict=True):
            names[index] = _add_number_if_used(candidate, used_keys)
            used_keys.add(_get_collision_key(names[index]))
    return names


def _disambiguate_names(inputs: list[InputFile]) -> list[Path]:
    """Prepend the fewest parent directories that distinguish the inputs, keeping suffixes if necessary."""
    ancestor_names = [
        input_file.base_directory.resolve().parts[1:][::-1] for input_file in inputs
    ]  # Nearest first.
    depth = 0
    while len({ancestors[:depth] for ancestors in ancestor_names}) < len(set(ancestor_names)):
        depth += 1
    names = [
        Path(*reversed(ancestors[:depth]), input_file.relative_path)
        for ancestors, input_file in zip(ancestor_names, inputs, strict=True)
    ]
    stems = [name.with_suffix("") for name in names]
    are_stems_unique = len(set(map(_get_collision_key, stems))) == len(stems)
    return stems if are_stems_unique else names


def _add_number_if_used(candidate: Path, used_keys: set[str]) -> Path:
    name = candidate
    number = 1
    while _get_collision_key(name) in used_keys:
        number += 1
        name = candidate.with_name(f"{candidate.name}-{number}")
    return name


def _get_collision_key(name: Path) -> str:
    return name.as_posix().casefold()
