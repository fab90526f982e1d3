"""The simulator's tables, for flashback queries, and the views that a copy and a cutover read.

In the control file, "copy_faults" lists what goes wrong, once each, in a query of a "table": at its "row" comes the ORA
"code". The code 22924 comes at the first LOB from that row on, and 0 closes the connection. The database is "then"
at another SCN. "table_bytes" is the size that every table claims, and "open_transaction" the SCN at which one began.
"""

import json
import re

from core import BackendError, result, statement, view
from dictionary import given_view
from seerdb.common import tns
from seerdb.common.tns_consts import TNS_DATA
from seerdb.server import session as wire
from seerdb.server.backend import Result
from stored import oson, stored, vector
from truth import address, tables_as_of, tables_now

VARCHAR, NUMBER, LONG, RAW, LONG_RAW, CLOB, BLOB, VECTOR = 1, 2, 8, 23, 24, 112, 113, 127
LOB_SNAPSHOT_TOO_OLD = 22924
LARGEST_RAW = 2000
USED_FAULTS = set()


class FailingRow(tuple):
    code = 0


class TooOld:
    pass


class TooOldText(TooOld, str):
    pass


class TooOldBytes(TooOld, bytes):
    pass


def content(value):
    return value and (bytes.fromhex(value["raw"]) if "raw" in value else value["text"])


def units(lob):
    """The length of a LOB. seerdb would count a CLOB's code points, and Oracle counts UTF-16 units."""
    return len(lob.encode("utf-16-be")) // 2 if isinstance(lob, str) else len(lob or b"")


def stored_part(value, column, first, length):
    if value and first:
        value = {"text": value["text"][int(first) - 1 :][: int(length) if length else None]}
    data = value and stored(value, column)
    if data and len(data) > LARGEST_RAW:
        raise BackendError("result of string concatenation is too long", ora_code=1489)
    return data or None


def evaluator(expression, columns):
    """The type of an expression, and a function from a row's values to its value."""
    name = re.search(r't\."([^"]+)"', expression)[1]
    if name not in columns:
        raise BackendError(f"{name}: invalid identifier", ora_code=904)
    column = columns[name]
    shape = expression.replace(f't."{name}"', "c")
    if part := re.fullmatch(r"HEXTORAW\(RAWTOHEX\((?:c|SUBSTR\(c,(\d+)(?:,(\d+))?\))\)\)", shape):
        return RAW, lambda values: stored_part(values.get(name), column, *part.groups())
    if shape == "c.getClobVal()":
        return CLOB, lambda values: content(values.get(name))
    if shape.startswith("JSON_QUERY(c,'$' RETURNING BLOB FORMAT OSON"):
        return BLOB, lambda values: values.get(name) and oson(values[name]["json"])
    if shape == "c" and column["TYPE#"] == VECTOR:
        return VECTOR, lambda values: values.get(name) and vector(values[name]["vector"])
    if shape in ("DBMS_LOB.GETLENGTH(c)", "DBMS_LOB.GETLENGTH(c.getClobVal())"):
        return NUMBER, lambda values: values.get(name) and units(content(values[name]))
    if shape == "CASE WHEN c IS NOT NULL THEN 1 END":
        return NUMBER, lambda values: values.get(name) and 1
    if shape == "c" and column["TYPE#"] in (RAW, LONG, LONG_RAW, CLOB, BLOB):
        return column["TYPE#"], lambda values: content(values.get(name))
    raise BackendError(f"the stand-in cannot evaluate {expression}")


@statement(r'^SELECT (.*) FROM "APP"\."([^"]+)" AS OF SCN :1 t(.*)')
def flashback_query(session, match, binds):
    database = session.database
    scn, *bounds = binds
    database.record(f"READ {match[2]} {scn}")
    now = next((table for table in tables_now(database) if table.name == match[2]), None)
    if now is None:
        raise BackendError("table or view does not exist", ora_code=942)
    if now.ddl_scn > scn:
        raise BackendError("unable to read data - table definition has changed", ora_code=1466)
    rows = list(tables_as_of(database, scn)[now.id].rows.values())
    for operator, bound in zip(re.findall(r"t\.ROWID (>=|<) CHARTOROWID", match[3]), bounds, strict=True):
        rows = [row for row in rows if (address(row[0]) < address(bound)) == (operator == "<")]

    first, *expressions = re.sub(r", ([\d'])", r",\1", match[1]).split(", ")
    evaluators = [evaluator(expression, now.columns) for expression in expressions]
    rows = [("-" if first == "'-'" else rowid, *[of(values) for _, of in evaluators]) for rowid, values in rows]
    plant_fault(database, now.name, rows)
    kinds = [VARCHAR] + [kind for kind, _ in evaluators]
    return Result(columns=[tns.ColumnMeta(b"C%d" % place, kind, 4000, 4000) for place, kind in enumerate(kinds)], rows=rows)


def plant_fault(database, table, rows):
    with database.lock:
        faults = enumerate(database.control().get("copy_faults") or [])
        unused = ((str(fault) + str(number), fault) for number, fault in faults)
        fitting = (pair for pair in unused if pair[1]["table"] == table and pair[1]["row"] < len(rows))
        name, fault = next((pair for pair in fitting if pair[0] not in USED_FAULTS), (None, None))
        USED_FAULTS.add(name)
    if fault is None:
        return
    database.record(f"FAULT {table} {fault['code']}")
    if "then" in fault:
        (moved := database.work / "moved.json").write_text(json.dumps(database.control() | {"scn": fault["then"]}))
        moved.rename(database.work / "control.json")
    place = fault["row"]
    if fault["code"] == LOB_SNAPSHOT_TOO_OLD:
        marked = {str: TooOldText, bytes: TooOldBytes}
        rows[place:] = [tuple(marked.get(type(it), lambda it: it)(it) for it in row) for row in rows[place:]]
    elif place == 0:
        raise BackendError("the test asked for this error", ora_code=fault["code"])
    else:
        rows[place] = FailingRow(rows[place])
        rows[place].code = fault["code"]


# seerdb asks its back end for all rows at once, so faults in later fetches and LOB reads are put into seerdb itself.
answer_fetch = wire._answer_fetch
answer_lobops = wire._answer_lobops


def fetch_or_fail(stream, request, cursors):
    _, rows = cursors._open.get(request.cursor, ([], []))
    failing = next((row for row in rows[: request.fetch] if isinstance(row, FailingRow)), None)
    if failing is None:
        return answer_fetch(stream, request, cursors)
    if failing.code == 0:
        raise ConnectionResetError
    stream.write_packet(TNS_DATA, tns.encode_error(failing.code, f"ORA-{failing.code:05}: the test asked for this error"))
    return []


def read_lob_or_fail(stream, body, *state):
    lobs, _, current, _, current_object, emitted, _ = state
    lob = wire._emitted_lob(emitted, tns.parse_lobops_request(body).locator)
    if lob is None or not isinstance(lob[0], TooOld):
        return answer_lobops(stream, body, *state)
    stream.write_packet(TNS_DATA, tns.encode_lobops_error(LOB_SNAPSHOT_TOO_OLD, b"ORA-22924: snapshot too old"))
    return lobs, current, current_object


wire._answer_fetch = fetch_or_fail
wire._answer_lobops = read_lob_or_fail
tns._lob_value_size = units


@statement(r"^SELECT (?:RAWTOHEX\(name\)|'00'), (.*) FROM sys\.(\w+\$) WHERE obj# = :1(?: AND type# (.*))?$")
def definition_now(session, match, binds):
    types = [int(code) for code in re.findall(r"\d+", match[3] or "")]
    rows = [row for table in tables_now(session.database) for row in table.sys_rows(match[2].upper())]
    rows = [row for row in rows if row["OBJ#"] == binds[0] and (not types or row["TYPE#"] in types)]
    names = match[1].upper().split(", ")
    return result([row.get("NAME", "\0").encode().hex(), *map(row.get, names)] for row in rows)


@statement(r"^ALTER SESSION SET ")
def alter_session(session, match, binds):
    return Result()


@statement(r"FROM gv\$transaction WHERE start_scn BETWEEN")
def transactions_begun_by(session, match, binds):
    begin = session.database.control().get("open_transaction")
    return result([(7, 8, 9)] if begin and begin <= binds[0] else [])


@statement(r"^SELECT table_name, num_rows FROM dba_tables")
def statistics(session, match, binds):
    return result((table.name, len(table.rows)) for table in tables_now(session.database, True) if table.rows)


@view("dba_segments", "owner segment_name segment_type bytes")
def segments(session):
    size = session.database.control().get("table_bytes", 65536)
    return [("APP", table.name, "TABLE", size) for table in tables_now(session.database)]


def used_blocks(session):
    """Tables' names, each with a data object, file and block that has a row."""
    tables = tables_now(session.database, True)
    return {(table.name, *address(rowid)[:3]) for table in tables for rowid, _ in table.rows.values() if rowid}


@view("dba_extents", "owner segment_name partition_name segment_type relative_fno block_id blocks")
def extents(session):
    """The simulator gives out blocks one by one. A third of them are left out, as if the list were out of date."""
    used = used_blocks(session)
    return [("APP", name, f"P{data}", "TABLE", file, block, 1) for name, data, file, block in used if block % 3]


@view("dba_objects", "owner object_name subobject_name object_type object_id data_object_id")
def objects(session):
    return {("APP", name, f"P{data}", "TABLE", data, data) for name, data, _, _ in used_blocks(session)}


given_view("session_privs", "privilege")
given_view("dba_policies", "object_owner object_name enable sel")
given_view("redaction_policies", "object_owner object_name enable")
given_view("gv$locked_object", "inst_id session_id object_id xidusn xidslot xidsqn")
given_view("dba_sequences", "sequence_owner sequence_name last_number")
given_view("dba_tab_identity_cols", "owner table_name column_name sequence_name")
