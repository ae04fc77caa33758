"""Applying a manifest's committed journal to its directory.

Every step is idempotent, so the next writer can complete a commit that a kill or a full disk interrupted.
"""

import errno
import logging
import os
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from uavseg.errors import UserError
from uavseg.io.database import ManifestDatabase
from uavseg.utils.hashing import compute_checksum

logger = logging.getLogger(__name__)

STATE_DIRECTORY = ".uavseg"
_JOURNAL_TABLES = ("staged", "obsolete", "appends", "swaps")
# GDAL and QGIS derive these from a raster, and would display them instead of its new pixels.
_SIDECAR_SUFFIXES = (".ovr", ".aux.xml", ".msk")


def is_sidecar(path: str) -> bool:
    """Return whether a file belongs to a raster. A GIS rewrites it on opening that, which is not an edit."""
    return path.endswith(_SIDECAR_SUFFIXES)


class JournalInstaller:
    """Performs the file operations of a commit. Every ``path`` is relative to ``directory``.

    Args:
        directory: The output directory.
        database: Its locked database.

    Attributes:
        staging_directory: Holds new files until they are installed.
        rename_seconds: The time that the latest commit spent on per-file work, which larger commits do
            not reduce.
    """

    def __init__(self, directory: Path, database: ManifestDatabase) -> None:
        self.staging_directory = directory / STATE_DIRECTORY / "staged"
        self.rename_seconds = 0.0
        self._directory = directory
        self._database = database
        self._replaced_directory = directory / STATE_DIRECTORY / "replaced"

    def resolve_path(self, path: str) -> Path:
        """Return the location of a listed path.

        Raises:
            UserError: If it is outside the output directory, as in a manifest that was tampered with.
        """
        if path.startswith(("/", "../")) or "/../" in path or os.path.splitroot(path)[0] or "..\\" in path:
            raise UserError(
                f"{self._database.path} lists {path}, outside its directory. Choose another --out."
            )
        return self._directory / path

    def apply_journal(self) -> None:
        """Append, move and delete files as the journal tables specify, then clear those tables."""
        database = self._database
        self.rename_seconds = 0.0
        if not any(database.fetch_one(f"SELECT 1 FROM {table}") for table in _JOURNAL_TABLES):
            return
        # Appending can fail for lack of space, so it precedes any replacement.
        for path, offset, data in database.execute("SELECT path, start, data FROM appends").fetchall():
            self._append_to_file(path, offset, data)
        start_time = time.monotonic()
        self._install_staged_files()
        self._remove_obsolete_files()
        self._restore_user_files()
        self.rename_seconds = time.monotonic() - start_time
        for table in _JOURNAL_TABLES:
            database.execute(f"DELETE FROM {table}")
        database.connection.commit()

    def _append_to_file(self, path: str, offset: int, data: bytes) -> None:
        """Write ``data`` at ``offset``, skipping the part that an interrupted attempt already wrote."""
        target = self.resolve_path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("a+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(offset)
            if size < offset or not data.startswith(file.read(len(data) + 1)):
                return  # The file was edited, so its checksum no longer matches.
            try:
                remainder = memoryview(data)[size - offset :]
                while remainder:
                    remainder = remainder[file.write(remainder) :]
                os.fsync(file.fileno())
            except OSError as error:
                file.truncate(offset)
                error.filename = str(target)
                raise
        mtime_ns = target.stat().st_mtime_ns
        self._database.execute("UPDATE files SET modified = ? WHERE path = ?", mtime_ns, path)

    def _install_staged_files(self) -> None:
        swapped_directories = list(self._database.fetch_column("SELECT path FROM swaps"))
        swapped_prefixes = tuple(f"{path}/" for path in swapped_directories)
        paths = [
            path
            for path in self._database.fetch_column("SELECT path FROM staged")
            if not path.startswith(swapped_prefixes) and (self.staging_directory / path).exists()
        ]
        # Checksums are slow, so all are compared first. This minimizes the time between the renames.
        for path in paths:
            self._back_up_unless_obsolete(path)
        for path in swapped_directories:
            self._swap_directory(path)
        for path in sorted(paths):  # A raster precedes its new sidecar, which it would otherwise remove.
            target = self.resolve_path(path)
            _remove_sidecars(target)
            _move_path(self.staging_directory / path, target)

    def _back_up_unless_obsolete(self, path: str) -> None:
        """Rename a file that was created or edited after the command had checked the directory."""
        target = self.resolve_path(path)
        if target.exists() and not is_sidecar(path):
            row = self._database.fetch_one("SELECT checksum FROM obsolete WHERE path = ?", path)
            if row is None or row[0] != compute_checksum(target):
                _back_up_file(target, target)

    def _swap_directory(self, path: str) -> None:
        if (self.staging_directory / path).exists():
            target = self.resolve_path(path)
            if target.exists():
                _move_path(target, self._replaced_directory / path)
            _move_path(self.staging_directory / path, target)

    def _remove_obsolete_files(self) -> None:
        """Delete the unedited files of replaced results, and the directories that this empties."""
        query = "SELECT path, obsolete.checksum, size FROM obsolete LEFT JOIN files USING (path)"
        parent_directories = set()
        for path, checksum, new_size in self._database.execute(query):
            target = self.resolve_path(path)
            obsolete_file = self._replaced_directory / path
            if not obsolete_file.exists():
                was_overwritten = new_size is not None
                if was_overwritten or not target.exists():
                    continue
                obsolete_file = target
                parent_directories.add(target.parent)
            if compute_checksum(obsolete_file) == checksum:
                _remove_sidecars(obsolete_file)
                obsolete_file.unlink()
        for directory in parent_directories - {self._directory}:
            with suppress(OSError):
                directory.rmdir()

    def _restore_user_files(self) -> None:
        """Move back the remaining files of swapped directories, which the user added or edited."""
        user_files = [path for path in self._replaced_directory.rglob("*") if not path.is_dir()]
        for user_file in user_files:
            target = self._directory / user_file.relative_to(self._replaced_directory)
            if target.exists():
                _back_up_file(user_file, target)
            else:
                _move_path(user_file, target)
        shutil.rmtree(self._replaced_directory, ignore_errors=True)


def _move_path(source: Path, target: Path) -> None:
    try:
        source.replace(target)
    except FileNotFoundError:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # A subdirectory can be a link to another file system.
            raise
        shutil.move(source, target)


def _back_up_file(source: Path, target: Path) -> None:
    """Move ``source`` next to ``target``, as the first unused of STEM-kept, STEM-kept2 and so on."""
    backup_path = target.with_stem(f"{target.stem}-kept")
    numbers = count(2)
    while backup_path.exists():
        backup_path = target.with_stem(f"{target.stem}-kept{next(numbers)}")
    _move_path(source, backup_path)
    logger.info(f"{target} differs from what uavseg wrote, so that version is kept as {backup_path}.")


def _remove_sidecars(path: Path) -> None:
    for suffix in _SIDECAR_SUFFIXES:
        with suppress(FileNotFoundError):
            os.unlink(f"{path}{suffix}")  # noqa: PTH108, as this runs for every frame of a video
