"""The back end of the stand-in: one simulated database, and the registry of what it can answer.

A module adds a `@statement`, which answers SQL that matches a pattern, or a `@view`, over which SQLite runs any other
query. So a wrong column name fails here, but whether Oracle has the view, or takes the SQL, is not shown.

In the control file, "scn" fixes the current SCN, "denied" lists objects that the user may not see, "fail" has the
"pattern", ORA "code" and number of "times" of statements that fail, and "garble" the pattern of those whose answer
is malformed.
"""

import json
import re
import sqlite3
import threading
from collections import Counter
from decimal import Decimal

from seerdb.common.tns import ColumnMeta
from seerdb.common.tns_consts import (
    TNS_TYPE_DATE,
    TNS_TYPE_NUMBER,
    TNS_TYPE_RAW,
    TNS_TYPE_VARCHAR,
)
from seerdb.server.backend import BackendError, BindVar, Result

STATEMENTS = []
VIEWS = {}
BIND_OUT, BIND_IN = 16, 32
TAIL_BYTES = 1 << 20


def statement(pattern):
    """Registers `answer(session, match, binds)`, which returns a Result."""

    def register(answer):
        STATEMENTS.append((re.compile(pattern, re.IGNORECASE), answer))
        return answer

    return register


def view(name, columns):
    """Registers `rows(session)`, which returns tuples of the columns, whose names are separated by spaces."""

    def register(rows):
        VIEWS[name] = (columns.split(), rows)
        return rows

    return register


def result(rows, names=None):
    """A query's answer. Each column has the type of its first value."""
    rows = [tuple(row) for row in rows]
    names = names or [f"C{index}" for index in range(len(rows[0]) if rows else 1)]
    columns = []
    for index, name in enumerate(names):
        first = next((row[index] for row in rows if row[index] is not None), "")
        kind = (
            TNS_TYPE_VARCHAR
            if isinstance(first, str)
            else TNS_TYPE_RAW
            if isinstance(first, bytes)
            else TNS_TYPE_NUMBER
        )
        size = 22 if kind == TNS_TYPE_NUMBER else 4000
        columns.append(ColumnMeta(name=name.upper().encode(), data_type=kind, data_length=size, max_size=size))
    return Result(columns=columns, rows=rows)


def outputs(binds, values):
    """A PL/SQL block's answer. `values` has its OUT binds, by their places."""
    places = range(len(binds))
    return Result(
        out_binds=[values.get(place) for place in places],
        bind_directions=tuple(BIND_OUT if place in values else BIND_IN for place in places),
    )


class Database:
    """What `tailrace simulate` has written to a directory, and what the test says in its control file."""

    def __init__(self, directory, work):
        self.directory = directory
        self.work = work
        self.records = (directory / "tailrace-dictionary.txt").read_text().splitlines()
        self.facts = dict(record.split("|")[1:3] for record in self.records if record.startswith("FACT|"))
        self.failures = Counter()
        self.lock = threading.Lock()

    def control(self):
        return json.loads((self.work / "control.json").read_text())

    def current_scn(self):
        if scn := self.control().get("scn"):
            return scn
        if (written := self.directory / "current-scn").exists():
            return int(written.read_text())
        with open(self.directory / "expected.jsonl", "rb") as truth:
            start = truth.seek(0, 2)
            while start > 0:
                start = truth.seek(max(0, start - TAIL_BYTES))
                if commits := re.findall(rb'"commit_scn":(\d+),', truth.read(TAIL_BYTES + 64)):
                    return int(commits[-1])
        return int(self.facts["SCN"])

    def record(self, line):
        with self.lock, open(self.work / "statements.txt", "a") as log:
            print(line, file=log)


class Session:
    """seerdb's Backend."""

    capabilities = frozenset()

    def __init__(self, database):
        self.database = database
        self.user = None
        self.state = {}

    def authenticate(self, username):
        self.user = username.upper()
        self.database.record(f"LOGIN {self.user}")
        return self.database.control()["password"] if self.user in ("TAILRACE", "ASM") else None

    def execute(self, sql, binds=()):
        sql = " ".join(sql.split())
        binds = [plain(bind) for bind in binds]
        self.database.record(sql)
        self.fail_if_told(sql)
        if (garble := self.database.control().get("garble")) and re.search(garble, sql):
            # A DATE of one byte, which makes the driver panic.
            return Result(columns=[ColumnMeta(b"C", TNS_TYPE_DATE, 7, 7)], rows=[(b"\x01",)])
        for pattern, answer in STATEMENTS:
            if match := pattern.search(sql):
                return answer(self, match, binds)
        return self.query_views(sql, binds)

    def fail_if_told(self, sql):
        control = self.database.control()
        if names(sql) & set(control.get("denied") or []):
            raise BackendError("table or view does not exist", ora_code=942)
        fail = control.get("fail")
        if fail and re.search(fail["pattern"], sql, re.IGNORECASE):
            with self.database.lock:
                self.database.failures[str(fail)] += 1
                if self.database.failures[str(fail)] <= fail.get("times", float("inf")):
                    raise BackendError("the test asked for this error", ora_code=fail["code"])

    def query_views(self, sql, binds):
        facts = self.database.facts | (self.database.control().get("settings") or {})
        engine = sqlite3.connect(":memory:")
        engine.create_function("TO_CHAR", 1, str)
        engine.create_function("LEAST", -1, min)
        engine.create_function("NVL", 2, lambda value, otherwise: otherwise if value is None else value)
        engine.create_function("SYS_CONTEXT", 2, lambda _, name: {"CON_NAME": facts["CONTAINER_NAME"]}[name])
        for name in names(sql) & VIEWS.keys():
            columns, rows = VIEWS[name]
            engine.execute(f"CREATE TABLE {name} ({for_sqlite(', '.join(columns))})")
            engine.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})", rows(self))
        try:
            cursor = engine.execute(for_sqlite(sql).replace("DBTIMEZONE", repr(facts["TIME_ZONE"])), binds)
        except sqlite3.Error as error:
            raise BackendError(f"the stand-in cannot run {sql[:200]}: {error}") from error
        return result(cursor, [column[0][:30] for column in cursor.description])

    def commit(self):
        pass

    def rollback(self):
        pass

    def close(self):
        pass


def plain(bind):
    value = bind.value if isinstance(bind, BindVar) else bind
    return int(value) if isinstance(value, (Decimal, float)) and value == int(value) else value


def names(sql):
    return set(re.findall(r"[\w$#.]+", sql.lower()))


def for_sqlite(sql):
    """SQLite takes no # in a name, and numbers its binds with a question mark. Literals stay as they are."""
    parts = sql.split("'")
    parts[::2] = [re.sub(r":(\d+)", r"?\1", part).replace("#", "_no") for part in parts[::2]]
    return "'".join(parts)
