"""The simulator's truth, replayed: its tables and their definitions as of an SCN."""

import json
import re
import threading
from dataclasses import dataclass, field

BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
# The fields of the snapshot's records, after the ROWID.
FIELDS = {
    "OBJ$": "OBJ# DATAOBJ# OWNER# TYPE# FLAGS NAME",
    "COL$": "OBJ# COL# SEGCOL# INTCOL# TYPE# LENGTH PRECISION# SCALE NULL$ PROPERTY CHARSETID CHARSETFORM SPARE3 NAME",
    "CDEF$": "OBJ# CON# TYPE# ENABLED DEFER",
}
TABLE, PARTITION = 2, 19

LOCK = threading.Lock()
CHANGES = []
read_bytes = 0


def changes(database):
    """Every whole line of the truth so far."""
    global read_bytes
    with LOCK, open(database.directory / "expected.jsonl", "rb") as file:
        file.seek(read_bytes)
        for line in file:
            if line.endswith(b"\n"):
                read_bytes += len(line)
                CHANGES.append(json.loads(line))
        return list(CHANGES)


def address(rowid):
    """The data object, file, block and slot, which sort as ROWIDs do."""
    parts = (rowid[:6], rowid[6:9], rowid[9:15], rowid[15:])
    return tuple(sum(BASE64.index(digit) << 6 * place for place, digit in enumerate(part[::-1])) for part in parts)


@dataclass
class Table:
    id: int
    # Pairs of a SYS table's name and a row of it.
    dictionary: list
    # By ROWID or key: the ROWID and the values by column.
    rows: dict = field(default_factory=dict)
    ddl_scn: int = 0

    def sys_rows(self, name):
        return [row for sys, row in self.dictionary if sys == name]

    @property
    def name(self):
        return next(row["NAME"] for row in self.sys_rows("OBJ$") if row["OBJ#"] == self.id)

    @property
    def columns(self):
        return {row["NAME"]: row for row in sorted(self.sys_rows("COL$"), key=lambda row: row["INTCOL#"])}

    def key(self, change):
        """MOVE changes ROWIDs and the truth does not say how, so a row is known by its first column if it can be."""
        image = change.get("old") or change.get("new") or {}
        first = image.get(next(iter(self.columns)))
        has_key = any(row["TYPE#"] == 2 for row in self.sys_rows("CDEF$")) and "DEPARTMENT" not in self.columns
        if has_key and first:
            return json.dumps(first)
        return next((key for key, row in self.rows.items() if row[0] == change["rowid"]), change["rowid"])

    def apply(self, change):
        key = self.key(change)
        new = {name: value for name, value in change.get("new", {}).items() if "any_of" not in (value or {})}
        if change["op"] == "INSERT":
            self.rows[key] = (change.get("rowid"), new)
        elif change["op"] == "DELETE":
            del self.rows[key]
        elif change["op"] == "UPDATE":
            values = self.rows.pop(key)[1] | new
            self.rows[self.key({**change, "old": values})] = (change.get("rowid"), values)
        else:
            edit_blob(self.rows[key][1], change)

    def alter(self, change):
        before = list(self.columns)
        segments = {row["OBJ#"]: row.get("DATAOBJ#") for row in self.sys_rows("OBJ$")}
        self.dictionary = change["dictionary"]
        self.ddl_scn = change["commit_scn"]
        after = list(self.columns)
        if change["command"] == "TRUNCATE TABLE":
            self.rows.clear()
        elif "PARTITION" in change["ddl"]:
            kept = {row["DATAOBJ#"] for row in self.sys_rows("OBJ$") if segments.get(row["OBJ#"]) == row.get("DATAOBJ#", 0)}
            self.rows = {key: row for key, row in self.rows.items() if address(row[0])[0] in kept}
        renamed = dict(zip(before, after)) if len(before) == len(after) else {}
        default = re.search(r"ADD \((\w+) .* DEFAULT (\d+)", change["ddl"])
        for key, (rowid, values) in self.rows.items():
            values = {renamed.get(name, name): value for name, value in values.items() if renamed or name in after}
            self.rows[key] = (rowid, values | ({default[1]: {"number": default[2]}} if default else {}))


def edit_blob(values, change):
    column = change["lob_column"]
    blob = bytearray.fromhex(values[column]["raw"])
    start = change.get("lob_offset", 1) - 1
    if change["op"] == "LOB_TRIM":
        del blob[change["lob_size"] :]
    elif change["op"] == "LOB_ERASE":
        blob[start : start + change["lob_size"]] = bytes(len(blob[start : start + change["lob_size"]]))
    else:
        piece = bytes.fromhex(change["new"][column]["raw"])
        blob.extend(bytes(max(0, start - len(blob))))
        blob[start : start + len(piece)] = piece
    values[column] = {"raw": blob.hex()}


def first_tables(database):
    described = {}
    for sys, _, *values in (record.split("|")[:-1] for record in database.records):
        if sys in FIELDS:
            pairs = zip(FIELDS[sys].split(), values)
            row = {name: bytes.fromhex(text).decode() if name == "NAME" else int(text) for name, text in pairs if text}
            described.setdefault(row["OBJ#"], []).append((sys, row))
    objects = [row for rows in described.values() for sys, row in rows if sys == "OBJ$" and row["OWNER#"]]
    tables = [Table(row["OBJ#"], described[row["OBJ#"]]) for row in objects if row["TYPE#"] == TABLE]
    for table in tables:
        table.dictionary += [("OBJ$", row) for row in objects if (row["TYPE#"], row["NAME"]) == (PARTITION, table.name)]
    return {table.id: table for table in tables}


def tables_as_of(database, scn, with_rows=True):
    """By object id."""
    tables = first_tables(database)
    by_name = {table.name: table for table in tables.values()}
    for change in changes(database):
        if change["commit_scn"] > scn:
            break
        if change["op"] == "DDL":
            if change["dictionary"]:
                tables.setdefault(change["object"], Table(change["object"], change["dictionary"])).alter(change)
            else:
                del tables[change["object"]]
            by_name = {table.name: table for table in tables.values()}
        elif with_rows:
            by_name[change["table"]].apply(change)
    return tables


def tables_now(database, with_rows=False):
    return tables_as_of(database, database.current_scn(), with_rows).values()
