"""Values that a manifest stores for a result in its database, such as the preview that a report embeds."""

from uavseg.io.database import ManifestDatabase


class AttachmentStore:
    """Access to the ``attachments`` table. Changes belong to the manifest's transaction.

    Args:
        database: The manifest's database.
    """

    def __init__(self, database: ManifestDatabase) -> None:
        self._database = database

    def add_value(self, result_id: int, key: str, value: bytes) -> None:
        """Store a value.

        Args:
            result_id: The result that owns it.
            key: The kind of value. A result has at most one of each.
            value: The content.
        """
        self._database.execute("INSERT INTO attachments VALUES (?, ?, ?)", result_id, key, value)

    def get_value(self, result_id: int, key: str) -> bytes | None:
        """Return a stored value, or None.

        Args:
            result_id: The result that owns it.
            key: The kind of value.
        """
        query = "SELECT value FROM attachments WHERE result = ? AND key = ?"
        return next(self._database.fetch_column(query, result_id, key), None)

    def find_result_ids(self, key: str) -> set[int]:
        """Return the ids of the results that have a value for ``key``."""
        return set(self._database.fetch_column("SELECT result FROM attachments WHERE key = ?", key))
