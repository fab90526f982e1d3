"""The simulator's logs: in the V$ views, as BFILEs, and through DBMS_DISKGROUP.

In the control file, "log_root" is where the database says that `redo/` and `online/` are; one that starts with + is
in ASM. "deleted" and "unarchived" list sequences. "disabled_thread" and "unarchived_thread" name a thread.
"no_directories" hides the directory objects.
"""

import itertools
import struct
from collections import namedtuple

from core import BackendError, outputs, statement, view

FOLDERS = ["redo", "online"]
LARGEST_RAW = 32767
HANDLES = itertools.count(1)

Log = namedtuple("Log", "path thread sequence resetlogs_id first_scn next_scn block_size")


def read_header(path):
    with open(path, "rb") as file:
        start = file.read(8192)
    order = "<" if start[28] == 0x7D else ">"
    (block_size,) = struct.unpack_from(order + "I", start, 20)

    def number(code, offset):
        return struct.unpack_from(order + code, start, block_size + offset)[0]

    def scn(offset):
        wrap = number("H", offset + 4)
        high = (wrap & 0x7FFF) << 16 | number("H", offset + 6) if wrap & 0x8000 else wrap
        return high << 32 | number("I", offset)

    return Log(path, number("H", 176), number("I", 8), number("I", 160), scn(180), scn(192), block_size)


def archives(session):
    known = session.state.setdefault("archives", {})
    for path in (session.database.directory / "redo").glob("*.arc"):
        if path not in known:
            known[path] = read_header(path)
    return sorted(known.values(), key=lambda log: (log.resetlogs_id, log.first_scn))


def online(session):
    return [read_header(path) for path in sorted((session.database.directory / "online").glob("*.log"))]


def root(session):
    return session.database.control().get("log_root", "/u01/oradata")


def name_of(session, log):
    return f"{root(session)}/{log.path.parent.name}/{log.path.name}"


@view("v$thread", "thread# enabled")
def threads(session):
    numbers = [int(record.split("|")[1]) for record in session.database.records if record.startswith("THREAD|")]
    disabled = session.database.control().get("disabled_thread")
    return [(number, "DISABLED" if number == disabled else "PUBLIC") for number in numbers]


@view(
    "v$archived_log",
    "recid name thread# sequence# resetlogs_id first_change# next_change# blocks block_size standby_dest status",
)
def archived_logs(session):
    control = session.database.control()
    for recid, log in enumerate(archives(session)):
        facts = [log.thread, log.sequence, log.resetlogs_id, log.first_scn, log.next_scn]
        if log.sequence in (control.get("deleted") or []) or not log.path.exists():
            yield (recid, None, *facts, 1, log.block_size, "NO", "D")
        elif log.sequence not in (control.get("unarchived") or []) and log.thread != control.get("unarchived_thread"):
            blocks = log.path.stat().st_size // log.block_size - 1
            yield (recid, name_of(session, log), *facts, blocks, log.block_size, "NO", "A")


@view("v$log", "group# thread# sequence# archived")
def online_logs(session):
    unarchived = session.database.control().get("unarchived") or []
    archived = {(log.thread, log.sequence) for log in archives(session)}
    logs = [(log.thread, log.sequence) for log in online(session)]
    if not logs:
        # A finished simulation has no online logs, so these groups have no member.
        for thread, _ in threads(session):
            last = max(sequence for of, sequence in archived if of == thread)
            logs += [(thread, sequence) for sequence in [*unarchived, last + 1]]
    for group, (thread, sequence) in enumerate(logs):
        yield (
            group,
            thread,
            sequence,
            "YES" if (thread, sequence) in archived and sequence not in unarchived else "NO",
        )


@view("v$logfile", "group# status type member")
def members(session):
    return [(group, None, "ONLINE", name_of(session, log)) for group, log in enumerate(online(session))]


@view("all_directories", "directory_name directory_path")
def directories(session):
    if session.database.control().get("no_directories"):
        return []
    return [(folder.upper(), f"{root(session)}/{folder}/") for folder in FOLDERS]


def read(path, offset, amount):
    if amount > LARGEST_RAW:
        raise BackendError("PL/SQL: numeric or value error: raw variable length too long", ora_code=6502)
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(amount)


@statement(r"BFILENAME\(:directory_name, :file_name\)")
def read_bfile(session, match, binds):
    directory, name, _, _, amount, first_byte = binds
    path = session.database.directory / directory.lower() / name
    if not path.exists():
        return outputs(binds, {2: None, 3: None})
    return outputs(binds, {2: path.stat().st_size, 3: read(path, first_byte - 1, amount) or None})


@statement(r"DBMS_DISKGROUP\.OPEN")
def open_asm_file(session, match, binds):
    if session.user != "ASM":
        raise BackendError("PLS-00201: identifier 'DBMS_DISKGROUP.GETFILEATTR' must be declared", ora_code=6550)
    path = session.database.directory / binds[0].removeprefix(root(session) + "/")
    if not path.exists():
        raise BackendError("additional error message\nORA-15173: entry does not exist", ora_code=15056)
    handle = next(HANDLES)
    log = session.state[handle] = read_header(path)
    return outputs(binds, {1: handle, 2: path.stat().st_size // log.block_size - 1, 3: log.block_size})


@statement(r"DBMS_DISKGROUP\.READ")
def read_asm_file(session, match, binds):
    amount, handle, block, _ = binds
    log = session.state[handle]
    content = read(log.path, block * log.block_size, amount)
    if amount % log.block_size or len(content) < amount or (block == 0 and amount > log.block_size):
        raise BackendError("operation incompatible with open handle in this session", ora_code=15091)
    if block == 0:
        # Another reader has found these two fields to differ from a file's.
        content = content[:16] + b"\x55" * 4 + content[20:32] + b"\x55" * 4 + content[36:]
    return outputs(binds, {3: content})


@statement(r"DBMS_DISKGROUP\.CLOSE")
def close_asm_file(session, match, binds):
    del session.state[binds[0]]
    return outputs(binds, {})
