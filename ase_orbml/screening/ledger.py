"""A run's records. They are ranked on disk, in a temporary SQLite database, so memory does not grow."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

from ase_orbml.progress import Progress
from ase_orbml.screening.columns import FIELDS, STATUSES, Record


class Ledger:
    """Starts with the records that are `saved`. Each piece is named after its first row."""

    def __init__(self, connection: sqlite3.Connection, saved: Progress):
        self._connection = connection
        self._saved = saved
        self._count = 0
        self._unsaved: list[list] = []
        connection.execute(f"CREATE TABLE records ({', '.join(FIELDS)})")
        while str(self._count) in saved:
            self._store(json.loads(saved.read(str(self._count))["rows"].item()))
        self._first_unsaved = self._count

    def __len__(self) -> int:
        return self._count

    def add(self, records: Iterable[Record]) -> None:
        rows = [list(map(record.get, FIELDS)) for record in records]
        self._store(rows)
        self._unsaved += rows
        if self._saved.is_due():
            self.save()

    def save(self) -> None:
        rows, self._unsaved = self._unsaved, []
        if rows:
            first, self._first_unsaved = self._first_unsaved, self._first_unsaved + len(rows)
            self._saved.write(str(first), {"rows": json.dumps(rows).encode()})

    def ranked(
        self, judge: Callable[[Record], Record], key: Callable[[Record], float | None]
    ) -> Iterator[Record]:
        """The judged records: passed, filtered, then failed; each by `key`, then in input order."""
        columns, execute = ", ".join(FIELDS), self._connection.execute
        judged = (judge(dict(zip(FIELDS, row))) for row in execute(f"SELECT {columns} FROM records"))
        rows = ([*map(r.get, FIELDS), STATUSES.index(r["status"]), key(r)] for r in judged)
        with self._connection:
            execute(f"CREATE TEMP TABLE judged ({columns}, tier, score)")
            self._connection.executemany(_insert("judged", 2), rows)
        for row in execute(f"SELECT {columns} FROM judged ORDER BY tier, score IS NULL, score, row"):
            yield dict(zip(FIELDS, row))

    def _store(self, rows: list[list]) -> None:
        with self._connection:
            self._connection.executemany(_insert("records", 0), rows)
        self._count += len(rows)


def _insert(table: str, extra_columns: int) -> str:
    return f"INSERT INTO {table} VALUES ({', '.join('?' * (len(FIELDS) + extra_columns))})"


@contextmanager
def open_ledger(saved: Progress) -> Iterator[Ledger]:
    """What was added is saved, even if the block fails."""
    try:
        with closing(sqlite3.connect("")) as connection:
            ledger = Ledger(connection, saved)
            try:
                yield ledger
            finally:
                ledger.save()
    except sqlite3.DatabaseError as error:
        raise OSError(f"cannot rank the rows in the temporary folder: {error}") from error
