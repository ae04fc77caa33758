"""The manifest of an output directory: the files that uavseg wrote, with their sources and options.

Files are written to a staging directory and read back. A commit then records them, and the installer moves
them to their destinations. A file that the manifest does not list, or that was edited, is never replaced.
"""

import errno
import os
import shutil
import sqlite3
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

from uavseg.errors import UserError
from uavseg.io.attachments import AttachmentStore
from uavseg.io.database import ManifestDatabase
from uavseg.io.discovery import normalize_file_name
from uavseg.io.installer import STATE_DIRECTORY, JournalInstaller, is_sidecar
from uavseg.io.record_log import RecordLog
from uavseg.utils.hashing import compute_checksum

MANIFEST_FILE = f"{STATE_DIRECTORY}/manifest.sqlite"
MAX_COMMIT_OVERHEAD = 0.02
"""The maximum fraction of a command's time that is spent on the fixed cost of periodic commits."""
# Stored as a modification time or checksum, this matches no file.
_NEVER_MATCHES = -1
_RESULT_COLUMNS = "command, source, name, options, content, state, label, complete"
_SELECT_RESULTS = f"SELECT {_RESULT_COLUMNS}, id FROM results"


@dataclass
class SourceResult:
    """The outputs of one source, which are replaced together. The fields are the columns of ``results``.

    Attributes:
        command: The command that wrote them. Several commands can use the same directory.
        source: The source's resolved path, or another identifier.
        name: The base name of the output files.
        options: The model and the options, serialized.
        content: A hash of the source.
        state: The source's size and timestamps when it was hashed.
        label: The source's name in record files.
        complete: Whether all outputs have been written.
        id: The row id, or 0 until the result is added to a manifest.
    """

    command: str
    source: str
    name: str
    options: str = ""
    content: str = ""
    state: str = ""
    label: str = ""
    complete: bool = True
    id: int = 0


class FileChanges(NamedTuple):
    """The paths of a result's files that were deleted or edited after they were written."""

    missing: list[str]
    edited: list[str]


@contextmanager
def open_manifest(directory: Path) -> Iterator[OutputManifest]:
    """Lock ``directory``, complete any interrupted commit, and yield its manifest.

    Changes that the block does not commit are rolled back.

    Raises:
        UserError: If the database cannot be written, is corrupt, or has a newer format.
    """
    path = directory / MANIFEST_FILE
    try:
        database = ManifestDatabase(path)
        with closing(database.connection):
            manifest = OutputManifest(directory, database)
            try:
                yield manifest
            except BaseException:
                with suppress(OSError, sqlite3.Error):
                    manifest.close()
                raise
            manifest.close()
    except sqlite3.OperationalError as error:
        raise UserError(
            f"{path} cannot be written ({error}). Check the permissions and the free space, "
            "and run the same command again."
        ) from error
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or choose another directory.") from error


class OutputManifest:
    """Transactional access to an output directory. Create one with :func:`open_manifest`.

    Every ``path`` is relative to ``directory``, with forward slashes. A file belongs to one result, except
    for record files such as ``areas.csv``, to which all results contribute lines.

    Args:
        directory: The output directory.
        database: Its locked database.

    Attributes:
        attachments: Values that belong to a result, and are not files.
    """

    def __init__(self, directory: Path, database: ManifestDatabase) -> None:
        self.directory = directory
        self.attachments = AttachmentStore(database)
        self._database = database
        self._installer = JournalInstaller(directory, database)
        self._commit_seconds = 0.0
        self.roll_back()

    def find_results(self, command: str, source: str | None = None) -> list[SourceResult]:
        """Return a command's results, oldest first.

        Args:
            command: The command that wrote them.
            source: The source to select, or None for all sources.
        """
        if source is None:
            rows = self._database.execute(f"{_SELECT_RESULTS} WHERE command = ? ORDER BY id", command)
        else:
            # The unary plus makes SQLite use the index on source, which is the selective one.
            query = f"{_SELECT_RESULTS} WHERE source = ? AND +command = ? ORDER BY id"
            rows = self._database.execute(query, source, command)
        return [SourceResult(*row) for row in rows]

    def has_results(self, command: str) -> bool:
        """Return whether ``command`` has any result in this directory."""
        return bool(self._database.fetch_one("SELECT 1 FROM results WHERE command = ?", command))

    def find_by_name(self, command: str, name: str) -> SourceResult | None:
        """Return the result whose name collides with ``name``, or None.

        Args:
            command: The command that wrote the result.
            name: Compared without case and Unicode form, as some file systems do.
        """
        query = f"{_SELECT_RESULTS} WHERE command = ? AND name_key = ?"
        row = self._database.fetch_one(query, command, normalize_file_name(name))
        return None if row is None else SourceResult(*row)

    def has_names_below(self, command: str, name: str) -> bool:
        """Return whether the name of any result starts with ``name`` and a slash.

        Args:
            command: The command that wrote the results.
            name: Compared without case and Unicode form.
        """
        key = normalize_file_name(name)
        query = "SELECT 1 FROM results WHERE command = ? AND name_key > ? AND name_key < ?"
        return bool(self._database.fetch_one(query, command, f"{key}/", f"{key}0"))  # In ASCII, 0 follows /.

    def has_label(self, label: str) -> bool:
        """Return whether any result has ``label``."""
        return bool(self._database.fetch_one("SELECT 1 FROM results WHERE label = ?", label))

    def is_listed(self, path: str) -> bool:
        """Return whether ``path`` is a committed or adopted file. It need not exist."""
        return bool(self._database.fetch_one("SELECT 1 FROM files WHERE path = ?", path))

    def list_files(self, result: SourceResult) -> list[str]:
        """Return the paths of a result's committed or adopted files."""
        return list(self._database.fetch_column("SELECT path FROM files WHERE result = ?", result.id))

    def inspect_files(self, result: SourceResult, *, force_checksums: bool = True) -> FileChanges:
        """Compare a result's files with their recorded checksums. Sidecars of rasters are skipped.

        Args:
            result: The result to check.
            force_checksums: Whether to also read the files whose size and modification time are unchanged.
        """
        changes = FileChanges([], [])
        query = "SELECT path, size, modified, checksum FROM files WHERE result = ?"
        for path, size, mtime_ns, checksum in self._database.execute(query, result.id):
            if is_sidecar(path):
                continue
            file_path = f"{self.directory}/{path}"
            try:
                status = os.stat(file_path)  # noqa: PTH116, as a Path would triple the time for each frame
            except FileNotFoundError, NotADirectoryError:
                changes.missing.append(path)
                continue
            needs_checksum = force_checksums or (status.st_size, status.st_mtime_ns) != (size, mtime_ns)
            if needs_checksum and compute_checksum(Path(file_path)) != checksum:
                changes.edited.append(path)
        return changes

    def begin_result(
        self, result: SourceResult, *, replaces: SourceResult | None = None, directory: str | None = None
    ) -> SourceResult:
        """Add a result, and return it with its ``id`` set.

        Args:
            result: The new result.
            replaces: A result whose files and lines are removed by the same commit.
            directory: A subdirectory that belongs only to this result. It is replaced by a single rename.
        """
        if replaces is not None:
            self.remove_result(replaces)
            if directory is not None:
                self._database.execute("INSERT INTO swaps VALUES (?)", directory)
        statement = f"INSERT INTO results ({_RESULT_COLUMNS}, name_key) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        values_without_id = astuple(result)[:-1]
        cursor = self._database.execute(statement, *values_without_id, normalize_file_name(result.name))
        result.id = cursor.lastrowid or 0
        return result

    def update_result(self, result: SourceResult) -> None:
        """Store the ``content`` and ``complete`` fields of a result that was already added."""
        statement = "UPDATE results SET content = ?, complete = ? WHERE id = ?"
        self._database.execute(statement, result.content, result.complete, result.id)

    def remove_result(self, result: SourceResult) -> None:
        """Delete a result's lines and unedited files at the next commit."""
        self._paths_to_rewrite.update(self._record_log.remove_lines(result.id))
        for statement in (
            "INSERT INTO obsolete SELECT path, checksum FROM files WHERE result = ?",
            "DELETE FROM files WHERE result = ?",
            "DELETE FROM attachments WHERE result = ?",
            "DELETE FROM results WHERE id = ?",
        ):
            self._database.execute(statement, result.id)

    def release_file(self, path: str) -> None:
        """Stop listing a file, so that it is never replaced or deleted."""
        self._database.execute("DELETE FROM files WHERE path = ?", path)

    def adopt_file(self, result: SourceResult | None, path: str, *, is_edited: bool = False) -> None:
        """List an existing file that an earlier release wrote.

        Args:
            result: The file's owner, or None for a record file, which the next commit rewrites.
            path: The file.
            is_edited: Whether to list it as edited, which protects it from replacement.
        """
        file_path = self._installer.resolve_path(path)
        status = file_path.stat()
        mtime_ns = _NEVER_MATCHES if is_edited else status.st_mtime_ns
        checksum = _NEVER_MATCHES if is_edited else compute_checksum(file_path)
        row = (path, _get_result_id(result), status.st_size, mtime_ns, checksum)
        self._database.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?)", *row)
        if result is None:
            self._paths_to_rewrite.add(path)

    @contextmanager
    def stage_file(self, result: SourceResult | None, path: str) -> Iterator[Path]:
        """Yield the staging path of a file. The block must write it, and verify that it reads back.

        Args:
            result: The file's owner, or None for a record file.
            path: The destination, to which the next commit moves the file.
        """
        staged_path = self._prepare_staging_path(path)
        with _set_error_filename(self.directory / path):
            yield staged_path
            with staged_path.open("rb+") as file:
                os.fsync(file.fileno())
            self._add_staged_file(result, path, staged_path.stat(), compute_checksum(staged_path))

    def write_file(self, result: SourceResult, path: str, content: bytes) -> None:
        """Stage a file, and verify that it reads back.

        Args:
            result: The file's owner.
            path: The destination, to which the next commit moves the file.
            content: The whole file.
        """
        staged_path = self._prepare_staging_path(path)
        with _set_error_filename(self.directory / path), staged_path.open("w+b") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            if file.read() != content:
                raise OSError(errno.EIO, "It does not read back as it was written")
            self._add_staged_file(result, path, os.fstat(file.fileno()), zlib.crc32(content))

    def append_to_file(self, result: SourceResult, path: str, content: bytes) -> None:
        """Extend a file in place at the next commit, so that other programs can read it while it grows.

        Args:
            result: The file's owner.
            path: The file, which is created if necessary.
            content: The bytes to append.
        """
        self._pending_appends[result.id, path] += content

    def open_records(self, path: str, header: bytes = b"", *, back_up_edits: bool = False) -> None:
        """Check that a record file may be modified, and create or repair it at the next commit.

        Args:
            path: The record file.
            header: The first lines of a new file.
            back_up_edits: Whether to back up an edited file under another name instead of raising.

        Raises:
            UserError: If the file exists and is not listed, or was edited.
        """
        file_path = self._installer.resolve_path(path)
        if not self.is_listed(path):
            if file_path.exists():
                raise UserError(
                    f"{file_path} was not written by uavseg. Move it, or choose another directory for --out."
                )
            self.add_record(None, path, header)
            self._paths_to_rewrite.add(path)
        elif not self._is_unchanged(path):
            if file_path.exists() and self._record_log.is_truncated(path, file_path):
                self.release_file(path)
                self.adopt_file(None, path)
            elif file_path.exists() and not back_up_edits:
                raise UserError(
                    f"{file_path} was edited, so it is not replaced. Move it, and the same command rewrites "
                    "it with all earlier results. Or choose another directory for --out."
                )
            self._paths_to_rewrite.add(path)

    def add_record(self, result: SourceResult | None, path: str, lines: bytes) -> None:
        """Add lines to a record file at the next commit.

        Args:
            result: The owner of the lines, or None for a header.
            path: The record file.
            lines: Complete lines, including their terminators.
        """
        self._record_log.add_lines(_get_result_id(result), path, lines)

    def read_records(self, path: str, result: SourceResult | None) -> Iterator[bytes]:
        """Iterate over committed lines of a record file, in chunks.

        Args:
            path: The record file.
            result: The owner of the lines, or None for the header.
        """
        return self._record_log.read_result_chunks(path, _get_result_id(result))

    def convert_records(self, path: str, convert: Callable[[bytes], bytes]) -> None:
        """Rewrite an opened record file in another format at the next commit.

        Args:
            path: The record file.
            convert: Returns the new lines, given the header or other complete lines.
        """
        self._record_log.convert_chunks(path, convert)
        self._paths_to_rewrite.add(path)

    def commit(self) -> None:
        """Commit the transaction to the database, then apply it to the directory."""
        start_time = time.monotonic()
        self._journal_record_files()
        for (result_id, path), content in self._pending_appends.items():
            self._journal_append(result_id, path, bytes(content))
        if self._database.connection.in_transaction:
            self._database.execute(
                "INSERT INTO obsolete SELECT path, files.checksum FROM staged CROSS JOIN files USING (path)"
            )
            self._database.execute("INSERT OR REPLACE INTO files SELECT * FROM staged")
            self._database.connection.commit()
            self._installer.apply_journal()
        self._reset_transaction()
        self._commit_seconds = self._transaction_start_time - start_time - self._installer.rename_seconds

    def commit_if_due(self, interval: float = 1.0) -> None:
        """Commit every ``interval`` seconds, or less often to stay below ``MAX_COMMIT_OVERHEAD``."""
        elapsed_seconds = time.monotonic() - self._transaction_start_time
        if elapsed_seconds >= max(interval, self._commit_seconds / MAX_COMMIT_OVERHEAD):
            self.commit()

    def roll_back(self) -> None:
        """Discard all uncommitted changes, and complete a commit that was interrupted."""
        self._database.connection.rollback()
        self._installer.apply_journal()
        shutil.rmtree(self._installer.staging_directory, ignore_errors=True)
        self._reset_transaction()

    def close(self) -> None:
        """Roll back, and delete the state directory if the manifest is empty."""
        self.roll_back()
        if not self._database.fetch_one("SELECT 1 FROM files UNION ALL SELECT 1 FROM results"):
            shutil.rmtree(self.directory / STATE_DIRECTORY, ignore_errors=True)

    def _reset_transaction(self) -> None:
        self._record_log = RecordLog(self._database)
        self._pending_appends: dict[tuple[int, str], bytearray] = defaultdict(bytearray)
        self._paths_to_rewrite: set[str] = set()
        self._created_directories: set[Path] = set()
        self._transaction_start_time = time.monotonic()

    def _prepare_staging_path(self, path: str) -> Path:
        staged_path = self._installer.staging_directory / path
        parent = staged_path.parent
        if parent not in self._created_directories:
            parent.mkdir(parents=True, exist_ok=True)
            self._created_directories.add(parent)
        return staged_path

    def _add_staged_file(
        self, result: SourceResult | None, path: str, status: os.stat_result, checksum: int
    ) -> None:
        row = (path, _get_result_id(result), status.st_size, status.st_mtime_ns, checksum)
        self._database.execute("INSERT INTO staged VALUES (?, ?, ?, ?, ?)", *row)

    def _journal_record_files(self) -> None:
        """Append the new lines to each record file that is unchanged on disk, and rewrite the others."""
        record_log = self._record_log
        record_log.flush()
        extended_paths = record_log.extended_paths - self._paths_to_rewrite
        self._paths_to_rewrite.update(path for path in extended_paths if not self._is_unchanged(path))
        for path in self._paths_to_rewrite:
            with self.stage_file(None, path) as staged_path, staged_path.open("wb") as file:
                file.writelines(record_log.read_chunks(path))
        for path in extended_paths - self._paths_to_rewrite:
            self._journal_append(None, path, b"".join(record_log.read_chunks(path, only_uncommitted=True)))

    def _journal_append(self, result_id: int | None, path: str, content: bytes) -> None:
        previous_row = self._database.fetch_one("SELECT size, checksum FROM files WHERE path = ?", path)
        size, checksum = previous_row or (0, 0)
        # The installer stores the modification time once it has appended.
        row = (path, result_id, size + len(content), _NEVER_MATCHES, zlib.crc32(content, checksum))
        self._database.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", *row)
        self._database.execute("INSERT INTO appends VALUES (?, ?, ?)", path, size, content)

    def _is_unchanged(self, path: str) -> bool:
        file_path = self._installer.resolve_path(path)
        row = self._database.fetch_one("SELECT size, modified, checksum FROM files WHERE path = ?", path)
        if row is None or not file_path.exists():
            return False
        size, mtime_ns, checksum = row
        status = file_path.stat()
        if status.st_size != size:
            return False
        return status.st_mtime_ns == mtime_ns or compute_checksum(file_path) == checksum


def _get_result_id(result: SourceResult | None) -> int | None:
    return None if result is None else result.id


@contextmanager
def _set_error_filename(destination: Path) -> Iterator[None]:
    """Report a failed write under the name of its destination, because the staged file will be deleted."""
    try:
        yield
    except OSError as error:
        if error.errno is not None:
            error.filename = str(destination)
        raise
