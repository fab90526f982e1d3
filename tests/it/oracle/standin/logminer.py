"""LogMiner, from the simulator's truth. It reads no redo, so it knows no change's place in the log.

In the control file, "mislead" lists what it gets wrong about the change on a "line" of the truth: it can "omit" it,
"repeat" it, be "unsupported", or "set" other values. "common_user" lets the user into the root container.
"""

import re
from decimal import Decimal

from core import BackendError, statement, view
from logs import archives, name_of, online
from seerdb.server.backend import Result
from stored import interval_parts, time_parts
from truth import changes, tables_now

OPERATIONS = {"INSERT": 1, "DELETE": 2, "UPDATE": 3}
UNSUPPORTED = 255
DATE, BLOB, ZONED = 12, 113, 181
# XMLType, CLOB, BLOB, JSON and VECTOR.
LOBS = (58, 112, BLOB, 119, 127)
NO_ROWID = "A" * 18
PIECE = 1000
COLUMNS = (
    "operation_code status csf sql_redo seg_owner table_name row_id xidusn xidslt xidsqn pxidusn pxidslt pxidsqn "
    "scn commit_scn thread# rbasqn rbablk rbabyte src_con_name"
)


@view("user_users", "common")
def own_user(session):
    return [("YES" if session.database.control().get("common_user") else "NO",)]


def is_in_pluggable(session):
    went_to_root = session.state.get("is_in_root")
    return int(session.database.facts["CONTAINER_ID"]) > 2 and not went_to_root


@statement(r"^ALTER SESSION SET CONTAINER = CDB\$ROOT")
def go_to_root(session, match, binds):
    if not session.database.control().get("common_user"):
        raise BackendError("insufficient privileges", ora_code=1031)
    session.state["is_in_root"] = True
    return Result()


@statement(r"DBMS_LOGMNR\.ADD_LOGFILE")
def add_log(session, match, binds):
    if is_in_pluggable(session):
        raise BackendError("operation not allowed from within a pluggable database", ora_code=65040)
    log = next(log for log in archives(session) + online(session) if name_of(session, log) == binds[0])
    session.state.setdefault("added", set()).add((log.thread, log.sequence))
    return Result()


@statement(r"DBMS_LOGMNR\.START_LOGMNR")
def start(session, match, binds):
    first, last = session.state["mined"] = binds
    needed = {(log.thread, log.sequence) for log in archives(session) if log.first_scn <= last and first < log.next_scn}
    if not is_in_pluggable(session) and needed - session.state.get("added", set()):
        raise BackendError("missing log file", ora_code=1291)
    return Result()


@statement(r"DBMS_LOGMNR\.END_LOGMNR")
def end(session, match, binds):
    del session.state["mined"]
    return Result()


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


def literal(value, column):
    if value is None:
        return "NULL"
    if column["TYPE#"] in LOBS:
        return "EMPTY_BLOB()" if column["TYPE#"] == BLOB else "EMPTY_CLOB()"
    ((kind, text),) = value.items()
    if kind == "number":
        return quoted(re.sub(r"^(-?)0\.", r"\1.", text) if len(text) < 42 else f"{Decimal(text):.39E}")
    if kind == "text" and column["CHARSETFORM"] == 2:
        units = re.findall("....", text.encode("utf-16-be").hex())
        escaped = (chr(int(unit, 16)) if "0020" <= unit < "005c" else "\\" + unit.upper() for unit in units)
        return f"UNISTR({quoted(''.join(escaped))})"
    if kind == "raw":
        return f"HEXTORAW('{text}')"
    if kind in ("timestamp", "zoned"):
        at, fraction, offset = time_parts(text)
        clock = " " + at.isoformat(" ")
        if column["TYPE#"] == DATE:
            return f"TO_DATE('{clock}', 'SYYYY-MM-DD HH24:MI:SS')"
        zone = f" {offset}" if column["TYPE#"] == ZONED else ""
        return f"{'TO_TIMESTAMP_TZ' if offset else 'TO_TIMESTAMP'}('{clock}.{fraction}{zone}')"
    if kind == "interval":
        sign, parts = interval_parts(text)
        form = "TO_YMINTERVAL('{}{:02}-{:02}')" if len(parts) == 2 else "TO_DSINTERVAL('{}{:02} {:02}:{:02}:{:02}.{:09}')"
        return form.format("+" if sign > 0 else "-", *parts)
    if kind in ("float", "double"):
        return quoted(f"{float(text):.{8 if kind == 'float' else 16}E}".replace("INF", "Inf").replace("NAN", "Nan"))
    if kind == "boolean":
        return quoted(str(int(text)))
    return quoted(text) if kind in ("text", "rowid") else "Unsupported Type"


def sql_redo(change, columns):
    table = f'"APP"."{change["table"]}"'

    def literals(image):
        return {f'"{name}"': literal(value, columns[name]) for name, value in image.items()}

    if change["op"] == "INSERT":
        new = literals(change["new"])
        return f"insert into {table}({','.join(new)}) values ({','.join(new.values())});"
    old = {name: value for name, value in change.get("old", {}).items() if columns[name]["TYPE#"] not in LOBS}
    tests = [f"{name} IS NULL" if text == "NULL" else f"{name} = {text}" for name, text in literals(old).items()]
    where = " and ".join([*tests, f"ROWID = '{change.get('rowid') or NO_ROWID}'"])
    if change["op"] == "DELETE":
        return f"delete from {table} where {where};"
    new = {name: value for name, value in change["new"].items() if name not in change.get("optional", [])}
    return f"update {table} set {', '.join(f'{name} = {text}' for name, text in literals(new).items())} where {where};"


def as_mined(change, table):
    """Operation codes, statuses, statements and ROWIDs."""
    rowid = change.get("rowid") or NO_ROWID
    if change.get("unsupported"):
        return [(UNSUPPORTED, 2, "Unsupported", rowid)]
    operation = OPERATIONS[change["op"]]
    if table.ddl_scn > change["commit_scn"]:
        return [(operation, 2, f"""insert into "APP"."{table.name}"("COL 1") values (HEXTORAW('c102'));""", rowid)]
    columns = table.columns
    lobs = {name: value for name, value in change.get("new", {}).items() if columns[name]["TYPE#"] in LOBS}
    if change["op"] != "INSERT" or not any(lobs.values()):
        return [(operation, 0, sql_redo(change, columns), rowid)]
    # A row with a LOB is inserted without a ROWID, and an update then fills the LOB.
    filling = {**change, "op": "UPDATE", "old": change["new"], "new": lobs}
    return [(operation, 0, sql_redo(change, columns), NO_ROWID), (3, 0, sql_redo(filling, columns), rowid)]


@view("v$logmnr_contents", COLUMNS)
def contents(session):
    if "mined" not in session.state:
        raise BackendError("dbms_logmnr.start_logmnr() must be invoked before selecting", ora_code=1306)
    first, last = session.state["mined"]
    database = session.database
    tables = {table.name: table for table in tables_now(database)}
    misleading = {wrong["line"]: wrong for wrong in database.control().get("mislead") or []}
    for line, change in enumerate(changes(database)):
        wrong = misleading.get(line, {})
        scn = change.get("scn", change["commit_scn"])
        is_mined = first <= scn and change["commit_scn"] <= last and not wrong.get("omit")
        if not is_mined or change["op"] not in OPERATIONS or change["table"] not in tables:
            continue
        change = change | {"new": change.get("new", {}) | wrong.get("set", {}), "unsupported": wrong.get("unsupported")}
        xid = [int(part) for part in change["xid"].split(".")]
        rest = (*xid, *xid, scn, change["commit_scn"], 0, 0, 0, 0, database.facts["CONTAINER_NAME"])
        for operation, status, sql, rowid in as_mined(change, tables[change["table"]]) * (1 + wrong.get("repeat", 0)):
            for start in range(0, len(sql), PIECE):
                continues = int(start + PIECE < len(sql))
                yield (operation, status, continues, sql[start : start + PIECE], "APP", change["table"], rowid, *rest)
