"""Search for the directories of a data set, regardless of case and of the spelling of split names."""

from collections.abc import Callable
from pathlib import Path

from uavseg.data.index import SPLIT_SPELLINGS
from uavseg.errors import UserError
from uavseg.io.discovery import is_hidden


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories that are not hidden, sorted by name."""
    return _list_children(directory, lambda child: not is_hidden(child.name) and child.is_dir())


def find_child(directory: Path, *spellings: str, kind: Callable[[Path], bool] = Path.is_dir) -> Path | None:
    """Find the entry of a directory that has one of several names, ignoring case.

    Args:
        directory: The directory to search.
        *spellings: The accepted names, in lower case.
        kind: A predicate for the type of the entry, such as ``Path.is_file``.

    Returns:
        The entry, or None if there is none.

    Raises:
        UserError: Several entries match, and are not links to the same target.
    """
    matches = _list_children(directory, lambda child: child.name.lower() in spellings and kind(child))
    if len({match.resolve() for match in matches}) > 1:
        raise UserError(
            f"{matches[0]} and {matches[-1]} have equivalent names. Rename or remove one of them."
        )
    return matches[0] if matches else None


def find_split_directories(parent_directory: Path, prefix: str = "") -> dict[str, Path]:
    """Map each split that has a directory to it. A nested one, as in ``train/train``, is accepted too.

    Args:
        parent_directory: The directory that contains the splits.
        prefix: An optional start of their names, such as ``uavid_``.
    """
    directories = {}
    for split, spellings in SPLIT_SPELLINGS.items():
        names = (*spellings, *(prefix + spelling for spelling in spellings))
        directory = find_child(parent_directory, *names)
        if directory is None:
            continue
        nested_directory = find_child(directory, *names)
        if nested_directory is not None and list_subdirectories(directory) == [nested_directory]:
            directory = nested_directory
        directories[split] = directory
    return directories


def _list_children(directory: Path, predicate: Callable[[Path], bool]) -> list[Path]:
    try:
        return sorted(filter(predicate, directory.iterdir()), key=lambda child: child.name)
    except OSError as error:
        raise UserError(f"Cannot list {directory}: {error.strerror}. Check its permissions.") from error
