"""The manifest's copy of its record files, such as ``areas.csv``, to which all results contribute lines."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from uavseg.io.database import ManifestDatabase

_BUFFER_BYTES = 2**20


class RecordLog:
    """Buffered access to the ``records`` table during one transaction.

    The table stores compressed chunks of lines, each with the result that added it. A record file can
    therefore be extended, or rewritten without the lines of a replaced result.

    Args:
        database: The manifest's database, at the start of a transaction.

    Attributes:
        extended_paths: The record files for which this transaction has flushed new lines.
    """

    def __init__(self, database: ManifestDatabase) -> None:
        self.extended_paths: set[str] = set()
        self._database = database
        self._buffers: dict[tuple[int | None, str], bytearray] = defaultdict(bytearray)
        self._last_committed_id: int = database.fetch_one("SELECT max(id) FROM records")[0] or 0

    def add_lines(self, result_id: int | None, path: str, lines: bytes) -> None:
        """Buffer lines for the end of a record file.

        Args:
            result_id: The result that owns the lines, or None for a header.
            path: The record file.
            lines: Complete lines, including their terminators.
        """
        buffer = self._buffers[result_id, path]
        buffer += lines
        if len(buffer) > _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        """Insert the buffered lines into the table, without committing them."""
        statement = "INSERT INTO records (result, path, data) VALUES (?, ?, ?)"
        for (result_id, path), lines in self._buffers.items():
            self._database.execute(statement, result_id, path, zlib.compress(lines, 1))
            self.extended_paths.add(path)
        self._buffers.clear()

    def remove_lines(self, result_id: int) -> list[str]:
        """Delete the lines of a result, and return the record files that contained them."""
        self.flush()
        paths = list(self._database.fetch_column("SELECT path FROM records WHERE result = ?", result_id))
        self._database.execute("DELETE FROM records WHERE result = ?", result_id)
        return paths

    def read_chunks(self, path: str, *, only_uncommitted: bool = False) -> Iterator[bytes]:
        """Iterate over the flushed content of a record file, in order.

        Args:
            path: The record file.
            only_uncommitted: Whether to skip the lines of earlier transactions.
        """
        after_id = self._last_committed_id if only_uncommitted else 0
        query = "SELECT data FROM records WHERE id > ? AND path = ? ORDER BY id"
        return map(zlib.decompress, self._database.fetch_column(query, after_id, path))

    def read_result_chunks(self, path: str, result_id: int | None) -> Iterator[bytes]:
        """Iterate over the flushed lines that one result has in a record file.

        Args:
            path: The record file.
            result_id: The result, or None for the header.
        """
        query = "SELECT data FROM records WHERE result IS ? AND path = ? ORDER BY id"
        return map(zlib.decompress, self._database.fetch_column(query, result_id, path))

    def convert_chunks(self, path: str, convert: Callable[[bytes], bytes]) -> None:
        """Replace each chunk of a record file, including its header.

        Args:
            path: The record file.
            convert: Returns the new lines, given complete old lines.
        """
        self.flush()
        for row_id in list(self._database.fetch_column("SELECT id FROM records WHERE path = ?", path)):
            (data,) = self._database.fetch_one("SELECT data FROM records WHERE id = ?", row_id)
            new_data = zlib.compress(convert(zlib.decompress(data)), 1)
            self._database.execute("UPDATE records SET data = ? WHERE id = ?", new_data, row_id)

    def is_truncated(self, path: str, file_path: Path) -> bool:
        """Return whether a file contains only logged lines and then an incomplete one, as after a crash.

        Args:
            path: The record file, as listed in the manifest.
            file_path: Its location on disk.
        """
        last_byte = b""
        with file_path.open("rb") as file:
            for expected in self.read_chunks(path):
                actual = file.read(len(expected))
                last_byte = actual[-1:] or last_byte
                if actual != expected:
                    return expected.startswith(actual) and last_byte != b"\n"
            tail = file.read(_BUFFER_BYTES)
        # Beyond the logged lines, accept only the start of one JSON object.
        return tail.startswith(b'{"') and b"\n" not in tail and not tail.endswith(b"}")
