"""The SQLite file of an output manifest. Its exclusive lock limits the directory to one writer."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uavseg.utils.files import check_format_version

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
POLL_SECONDS = 0.2
# Text is stored as bytes, since a file name need not be valid UTF-8. The last four tables are the journal of
# a commit that has not been applied to the directory yet.
_SCHEMA = f"""
BEGIN;
CREATE TABLE results (
    id INTEGER PRIMARY KEY AUTOINCREMENT, command BYTES, source BYTES, name BYTES, options BYTES,
    content BYTES, state BYTES, label BYTES, complete INTEGER, name_key BYTES
);
CREATE INDEX results_by_source ON results (source);
CREATE INDEX results_by_name ON results (command, name_key);
CREATE INDEX results_by_label ON results (label);
CREATE TABLE files (
    path BYTES PRIMARY KEY, result INTEGER, size INTEGER, modified INTEGER, checksum INTEGER
) WITHOUT ROWID;
CREATE INDEX files_by_result ON files (result);
CREATE TABLE records (id INTEGER PRIMARY KEY AUTOINCREMENT, result INTEGER, path BYTES, data BLOB);
CREATE INDEX records_by_result ON records (result);
CREATE TABLE staged (
    path BYTES PRIMARY KEY, result INTEGER, size INTEGER, modified INTEGER, checksum INTEGER
) WITHOUT ROWID;
CREATE TABLE obsolete (path BYTES PRIMARY KEY, checksum INTEGER) WITHOUT ROWID;
CREATE TABLE appends (path BYTES PRIMARY KEY, start INTEGER, data BLOB);
CREATE TABLE swaps (path BYTES PRIMARY KEY);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Releases without this table still open a manifest that has it, so it needs no new format version.
_ATTACHMENTS_SCHEMA = """
CREATE TABLE IF NOT EXISTS attachments (result INTEGER, key BYTES, value BLOB, PRIMARY KEY (result, key));
"""
sqlite3.register_converter("BYTES", os.fsdecode)


class ManifestDatabase:
    """An exclusively locked connection. Any thread may use it, but only one at a time.

    The constructor blocks until no other connection holds the lock.

    Args:
        path: The database file. It is created with its schema if necessary.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        has_logged_wait = False
        while not self._try_acquire_lock():
            if not has_logged_wait:
                logger.info(f"Another process is writing to {path.parents[1]}. Waiting for it.")
                has_logged_wait = True
            time.sleep(POLL_SECONDS)
        try:
            (version,) = self.fetch_one("PRAGMA user_version")
            check_format_version(path, version, FORMAT_VERSION)
            if not version:
                self.connection.executescript(_SCHEMA)
            self.connection.executescript(_ATTACHMENTS_SCHEMA)
        except BaseException:
            self.connection.close()
            raise

    def _try_acquire_lock(self) -> bool:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.connection = sqlite3.connect(
            self.path, timeout=0, detect_types=sqlite3.PARSE_DECLTYPES, check_same_thread=False
        )
        try:
            self.connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        except sqlite3.Error as error:
            self.connection.close()
            # The previous writer deletes a database that stayed empty.
            if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_READONLY_DBMOVED")):
                return False
            raise
        return True

    def execute(self, statement: str, *parameters: Any) -> sqlite3.Cursor:
        """Execute a statement.

        Args:
            statement: SQL with ``?`` placeholders.
            *parameters: Their values. Strings are bound as bytes, in the file system's encoding.
        """
        encoded = [os.fsencode(value) if isinstance(value, str) else value for value in parameters]
        return self.connection.execute(statement, encoded)

    def fetch_one(self, statement: str, *parameters: Any) -> Any:
        """Return the first row of a query, or None.

        Args:
            statement: SQL with ``?`` placeholders.
            *parameters: Their values.
        """
        return self.execute(statement, *parameters).fetchone()

    def fetch_column(self, statement: str, *parameters: Any) -> Iterator[Any]:
        """Iterate over the first column of a query.

        Args:
            statement: SQL with ``?`` placeholders.
            *parameters: Their values.
        """
        return (row[0] for row in self.execute(statement, *parameters))
