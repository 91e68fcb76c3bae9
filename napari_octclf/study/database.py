"""The study's SQLite file: its schema, reading and writing rows, and its rolling backups.

The journal stays in SQLite's default rollback mode, since WAL does not work on network drives.
"""

import getpass
import logging
import sqlite3
import tempfile
import threading
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from shapely.errors import GEOSException

from napari_octclf.core.errors import OctclfError
from napari_octclf.core.files import overwriting, write_errors
from napari_octclf.core.records import MissingPartError, Record
from napari_octclf.study.edit import Edit, name_key, presumption
from napari_octclf.study.records import TABLES, Change, Entity, TissueClass
from napari_octclf.study.state import State

STUDY_FILE = "study.sqlite"
FORMAT_VERSION = 2
_APPLICATION_ID = 0x4F435443  # "OCTC"
_WAIT_S = 10.0
# The kind of result that records an evaluation on locked patients. Nothing takes one back.
LOCKED_KIND = "locked test"
# The preference that lists the scans which have yet to be compared with other patients'.
UNCOMPARED = "uncompared"


class DamagedStudyError(OctclfError):
    """The study file cannot be read."""


def _table(name: str, **parents: str) -> str:
    """A table of JSON records, whose links to other tables SQLite checks."""
    links = "".join(
        f", {column} INTEGER AS (json_extract(record, '$.{column}')) STORED"
        f" REFERENCES {parent} DEFERRABLE INITIALLY DEFERRED"
        for column, parent in parents.items()
    )
    indexes = "".join(f"CREATE INDEX {name}_{column} ON {name} ({column});" for column in parents)
    return (
        f"CREATE TABLE {name} (id INTEGER PRIMARY KEY AUTOINCREMENT, record TEXT NOT NULL{links});"
        + indexes
    )


_FORMAT_1 = f"""
PRAGMA application_id = {_APPLICATION_ID};
{_table("classes")}
{_table("patients")}
{_table("specimens", patient_id="patients")}
{_table("scans", specimen_id="specimens")}
{_table("slides", specimen_id="specimens")}
{_table("alignments", scan_id="scans", slide_id="slides")}
{_table("regions", class_id="classes", scan_id="scans", slide_id="slides")}
CREATE TABLE history (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, author TEXT NOT NULL, action TEXT NOT NULL,
    table_name TEXT NOT NULL, row_id INTEGER NOT NULL, before TEXT, after TEXT
);
CREATE TABLE results (
    id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, title TEXT NOT NULL,
    time TEXT NOT NULL, stamp TEXT NOT NULL, record TEXT NOT NULL
);
CREATE TABLE preferences (name TEXT PRIMARY KEY, record TEXT NOT NULL);
"""

# Each table's columns, which its rows' checksums cover.
_COLUMNS = dict.fromkeys(TABLES.values(), "id, record") | {
    "history": "time, author, action, table_name, row_id, before, after",
    "results": "kind, title, time, stamp, record",
    "preferences": "name, record",
}

SEAL = [f"UPDATE {table} SET crc = checksum({columns})" for table, columns in _COLUMNS.items()]

# A new study takes the same way to format 2 as an old one.
_TO_FORMAT_2 = f"""
{_table("verdicts", scan_id="scans")}
{_table("settlements", scan_id="scans")}
{_table("showings", scan_id="scans")}
{_table("answers", showing_id="showings")}
{_table("arrangements")}
ALTER TABLE specimens ADD COLUMN diagnosis_id INTEGER AS (json_extract(record, '$.diagnosis_id'))
    REFERENCES classes DEFERRABLE INITIALLY DEFERRED;
INSERT INTO preferences
    SELECT '{UNCOMPARED}', json_object('scan_ids', json_group_array(id)) FROM scans;
{"".join(f"ALTER TABLE {table} ADD COLUMN crc INTEGER;" for table in _COLUMNS)}
{";".join(SEAL)};
PRAGMA user_version = 2;
"""


# Format 1 guessed each tick from the class's name. Whoever changed one had the list before them.
_GUESSED_CLASSES = """
SELECT row_id FROM history
WHERE table_name = 'classes' AND before IS NULL AND action != 'Make the simulated study' AND id > (
    SELECT coalesce(max(id), 0) FROM history WHERE table_name = 'classes'
    AND json_extract(before, '$.suspicious') != json_extract(after, '$.suspicious')
)
"""


def _upgrade(connection: sqlite3.Connection) -> None:
    """Bring format 1 to format 2. A guessed tick stays only where the names leave no doubt."""
    rows = connection.execute("SELECT json_set(record, '$.id', id) FROM classes").fetchall()
    try:
        classes = [TissueClass.model_validate_json(text) for (text,) in rows]
    except ValueError as error:
        raise sqlite3.DatabaseError("one of its classes cannot be read") from error
    diagnoses = [tissue for tissue in classes if not tissue.exclude]
    guessed = {id_ for (id_,) in connection.execute(_GUESSED_CLASSES)}
    for tissue in (tissue for tissue in diagnoses if tissue.id in guessed):
        record = _json(tissue.but(suspicious=presumption(tissue, diagnoses), presumed=True))
        connection.execute("UPDATE classes SET record = ? WHERE id = ?", (record, tissue.id))
    _run_all(connection, _TO_FORMAT_2)


def _checksum(*values: object) -> int:
    return zlib.crc32("\0".join(map(str, values)).encode())


def _run_all(connection: sqlite3.Connection, statements: str) -> None:
    for statement in statements.split(";"):
        connection.execute(statement)


def now() -> str:
    """Return the time as the study stores it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def _author() -> str:
    try:
        return getpass.getuser()
    except (KeyError, ImportError, OSError):  # An account without a name, as in a container.
        return "unknown"


def _json(record: Entity | None) -> str | None:
    return None if record is None else record.model_dump_json(exclude={"id"})


def create_database(path: Path, first: Entity) -> None:
    """Make a study file that holds one record, unless it is there or another process is quicker."""
    with write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with _explained(path), closing(_connect(path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        if connection.execute("SELECT name FROM sqlite_master").fetchall():
            return
        _run_all(connection, _FORMAT_1)
        connection.execute(f"INSERT INTO {TABLES[type(first)]} (record) VALUES (?)", [_json(first)])
        _run_all(connection, _TO_FORMAT_2 + "COMMIT")


def migrate(path: Path, backup: Path) -> None:
    """Copy a format-1 study file to ``backup``, then bring it to format 2 in one transaction."""
    with _explained(path), closing(_connect(path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        if connection.execute("PRAGMA user_version").fetchone()[0] != 1:
            return  # Another window was quicker.
        # A read-only file fails here, before each opening of it has added a backup.
        connection.execute("PRAGMA user_version = 1")
        with (
            overwriting(backup) as draft,
            closing(_connect(path)) as source,
            closing(_connect(draft)) as copy,
        ):
            source.backup(copy)
        _upgrade(connection)
        connection.execute("COMMIT")


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=_WAIT_S, isolation_level=None, check_same_thread=False
    )
    connection.create_function("checksum", -1, _checksum, deterministic=True)
    return connection


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.IntegrityError as error:
        raise OctclfError(
            "This change was not made, because something that it needs has been removed or "
            "something else depends on it. Check what another window has changed."
        ) from error
    except sqlite3.OperationalError as error:
        # Python raises this without a name for text that is not UTF-8.
        name = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
        if name.startswith("SQLITE_BUSY"):
            step = "Another window or command is writing to it: try again in a moment."
        elif name == "SQLITE_ERROR":
            raise _damaged(path, error) from error
        else:
            step = (
                "Close any other program that holds it, and check that the disk has free space "
                "and that you may write to the folder."
            )
        raise OctclfError(f"Could not use {path}: {error}. Nothing was changed. {step}") from error
    except sqlite3.ProgrammingError:
        raise
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, cause: object) -> DamagedStudyError:
    return DamagedStudyError(
        f"{path} is damaged or is not a study file ({cause}). Restore one of the study's backups."
    )


class Database:
    """One connection to a study file, which any thread may use.

    A file in an older format is left alone: it is ``outdated``, and read from a copy in memory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.outdated = False
        with _explained(path):
            self._connection = _connect(path)
        try:
            self.run("PRAGMA foreign_keys = ON")
            self._check_format()
        except OctclfError:
            self.close()
            raise

    def _check_format(self) -> None:
        if self.run("PRAGMA application_id")[0][0] != _APPLICATION_ID:
            raise _damaged(self.path, "its header is wrong")
        version = self.run("PRAGMA user_version")[0][0]
        if version > FORMAT_VERSION:
            raise OctclfError(
                f"{self.path} is in study format {version}, and this napari-octclf reads up to "
                f"format {FORMAT_VERSION}. Update napari-octclf to open it."
            )
        if version < 1 or self.run("PRAGMA integrity_check(1)")[0][0] != "ok":
            raise _damaged(self.path, "its tables do not check out")
        if version < FORMAT_VERSION:
            self._read_from_memory()
        for table in ("history", "results", "preferences"):
            self._verify(table)

    def _read_from_memory(self) -> None:
        with _explained(self.path), closing(self._connection) as file:
            self._connection = _connect(":memory:")
            file.backup(self._connection)
            # Another window may have migrated the file since its version was read.
            if self.run("PRAGMA user_version")[0][0] == 1:
                _upgrade(self._connection)
        self.run("PRAGMA query_only = ON")
        self.outdated = True

    def _verify(self, table: str) -> None:
        if self.run(f"SELECT 1 FROM {table} WHERE crc IS NOT checksum({_COLUMNS[table]}) LIMIT 1"):
            raise _damaged(self.path, f"a record among its {table} fails its checksum")

    def insert(self, table: str, *values: object) -> None:
        """Store a row with its checksum, in place of any row with the same key."""
        marks = ", ".join("?" * (len(values) + 1))
        self.run(
            f"REPLACE INTO {table} ({_COLUMNS[table]}, crc) VALUES ({marks})",
            *values,
            _checksum(*values),
        )

    def copy_to(self, path: Path) -> None:
        """Copy the whole study file, as it stands between two transactions."""
        with self.lock, _explained(path), closing(_connect(path)) as copy:
            # Without this, a backup would wait for ever on a file that another window has locked.
            copy.execute("BEGIN IMMEDIATE").connection.rollback()
            self._connection.backup(copy)

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def run(self, statement: str, *values: object) -> list[Any]:
        """Run one statement and return its rows."""
        with self.lock, _explained(self.path):
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Make a block all or nothing, and keep other writers out of it."""
        with self.lock:
            self.run("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self.run("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.run("ROLLBACK")

    def outside_version(self) -> int:
        """A number that changes when another connection has written."""
        return int(self.run("PRAGMA data_version")[0][0])

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Report a record that cannot be understood as damage, which SQLite's checks do not see."""
        try:
            yield
        except (ValueError, KeyError, GEOSException) as error:
            raise _damaged(self.path, "one of its records cannot be read") from error

    def read_state(self) -> State:
        tables: dict[str, Any] = {}
        with self.decoding():
            for kind, table in TABLES.items():
                self._verify(table)
                rows = self.run(f"SELECT id, json_set(record, '$.id', id) FROM {table} ORDER BY id")
                tables[table] = {id_: kind.model_validate_json(text) for id_, text in rows}
        return State(**tables)

    def last_id(self, table: str) -> int:
        """The highest id that a table has ever held, so that an undone row's id is not reused."""
        rows = self.run("SELECT seq FROM sqlite_sequence WHERE name = ?", table)
        highest = self.run(f"SELECT max(id) FROM {table}")
        return max(int(row[0] or 0) for row in rows + highest)

    def write(self, action: str, changes: Sequence[Change]) -> None:
        """Store changes, and who made them when. Call it inside a transaction."""
        time, author = now(), _author()
        for change in changes:
            before, after = _json(change.before), _json(change.after)
            if after is None:
                self.run(f"DELETE FROM {change.table} WHERE id = ?", change.id)
            elif before is None:
                self.insert(change.table, change.id, after)
            else:
                self.run(
                    f"UPDATE {change.table} SET record = ?, crc = ? WHERE id = ?",
                    *(after, _checksum(change.id, after), change.id),
                )
            self.insert("history", time, author, action, change.table, change.id, before, after)


R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class ResultEntry:
    """A stored result, without its content. ``labels_key`` is the study's at the time."""

    id: int
    title: str
    time: str
    labels_key: str


class Results:
    """Results by kind, such as ``validation``. Each is one record."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, kind: str, title: str, labels_key: str, result: Record) -> None:
        self._database.insert("results", kind, title, now(), labels_key, result.model_dump_json())
        if kind == LOCKED_KIND:
            try:
                back_up(self._database)
            except OctclfError as error:
                logging.getLogger(__name__).warning("The test has no backup. %s", error)

    def entries(self, kind: str) -> list[ResultEntry]:
        """List the results of one kind, newest first."""
        rows = self._database.run(
            "SELECT id, title, time, stamp FROM results WHERE kind = ? ORDER BY id DESC", kind
        )
        return [ResultEntry(*row) for row in rows]

    def read(self, entry: ResultEntry, record: type[R]) -> R:
        rows = self._database.run("SELECT record FROM results WHERE id = ?", entry.id)
        with self._database.decoding():
            return record.model_validate_json(rows[0][0])

    def readable(self, kind: str, record: type[R]) -> Iterator[tuple[ResultEntry, R]]:
        """Read results, newest first, passing over those of an extension that is not installed."""
        for entry in self.entries(kind):
            with suppress(MissingPartError):
                yield entry, self.read(entry, record)


class Preferences:
    """Choices that the study remembers, one record to a name."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str, default: R) -> R:
        """Return a choice, or the default if there is none or it needs a missing extension."""
        rows = self._database.run("SELECT record FROM preferences WHERE name = ?", name)
        try:
            return default.model_validate_json(rows[0][0]) if rows else default
        except (MissingPartError, ValueError):
            return default

    def set(self, name: str, value: Record) -> None:
        self._database.insert("preferences", name, value.model_dump_json())


KEPT = 20
_NAME = "study-%Y%m%d-%H%M%S-%f.sqlite"
_BEFORE_MIGRATION = "-format-1"


@dataclass(frozen=True)
class Backup:
    path: Path
    time: datetime


def list_backups(folder: Path) -> list[Backup]:
    """List a study's backups, newest first. The study itself need not open."""
    backups = []
    for path in (folder / "backups").glob("study-*.sqlite"):
        with suppress(ValueError):
            time = datetime.strptime(path.name.replace(_BEFORE_MIGRATION, ""), _NAME)
            backups.append(Backup(path, time.replace(tzinfo=UTC)))
    return sorted(backups, key=lambda backup: backup.time, reverse=True)


def _new_path(study_file: Path) -> Path:
    return study_file.parent / "backups" / datetime.now(UTC).strftime(_NAME)


def _new_backup(database: Database) -> None:
    with overwriting(_new_path(database.path)) as draft:
        database.copy_to(draft)


def back_up(database: Database) -> None:
    """Add a backup and drop the oldest. The one from before a migration is never dropped."""
    _new_backup(database)
    for old in list_backups(database.path.parent)[KEPT:]:
        if _BEFORE_MIGRATION not in old.path.name:
            with suppress(OSError):
                old.path.unlink()


def open_database(path: Path) -> Database:
    """Open a study file, backing up and migrating an older one.

    Where either cannot be written, the file stays as it is and can only be read.
    """
    database = Database(path)
    if not database.outdated:
        return database
    with closing(database):
        database.read_state()
    backup = _new_path(path)
    with suppress(OctclfError):
        migrate(path, backup.with_stem(backup.stem + _BEFORE_MIGRATION))
    return Database(path)


def restore(folder: Path, backup: Backup) -> None:
    """Put a backup in the study file's place. What was there is kept among the backups.

    Locked patients stay locked and every test on them stays on record, or going back would let
    them train, or be tested afresh.
    """
    path = folder / STUDY_FILE
    with tempfile.TemporaryDirectory() as scratch:
        with closing(Database(backup.path)) as saved:
            saved.read_state()
            saved.copy_to(Path(scratch, STUDY_FILE))
        try:
            with closing(Database(path)) as current:
                latest = _locks(current)
                _new_backup(current)
        except DamagedStudyError:
            latest = _last_backed_up_locks(folder)
            _set_aside(path)
        with closing(Database(Path(scratch, STUDY_FILE))) as draft:
            _keep_locks(draft, *latest)
            # Through SQLite, so that the swap is one transaction which other windows notice.
            draft.copy_to(path)


def _locks(database: Database) -> tuple[State, list[Any]]:
    tests = f"SELECT {_COLUMNS['results']} FROM results WHERE kind = ? ORDER BY id"
    return database.read_state(), database.run(tests, LOCKED_KIND)


def _last_backed_up_locks(folder: Path) -> tuple[State, list[Any]]:
    for backup in list_backups(folder):
        with suppress(OctclfError), closing(Database(backup.path)) as saved:
            return _locks(saved)
    return State(), []


def _keep_locks(database: Database, latest: State, tests: list[Any]) -> None:
    with database.transaction(write=True):
        state, there = _locks(database)
        for test in (Counter(tests) - Counter(there)).elements():
            database.insert("results", *test)
        # By name and by scan, since either may have changed, and a restored study reuses ids.
        names = {name_key(each.name) for each in latest.patients.values() if each.locked}
        locked = [each for each in state.patients.values() if name_key(each.name) in names]
        scans = [scan for scan in state.scans.values() if scan.identity in latest.locked_scans]
        edit = Edit(state, database.last_id)
        for patient in (*locked, *map(state.patient_of, scans)):
            edit.amend(patient, locked=True)
        database.write("Keep patients locked", edit.changes())


def _set_aside(path: Path) -> None:
    name = datetime.now(UTC).strftime("damaged-%Y%m%d-%H%M%S")
    try:
        for file in path.parent.glob(f"{path.name}*"):
            file.replace(path.parent / "backups" / f"{name}-{file.name}")
    except OSError as error:
        raise OctclfError(
            f"Could not move {path} aside: {error.strerror}. Close other windows on this study, "
            "and check that you may write to the folder."
        ) from error
