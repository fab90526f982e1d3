"""The database's settings, and the SYS tables as the simulator's snapshot has them.

The control file's "settings" replace those of the snapshot, and its "views" give the rows of the DBA views.
DDL is not followed: a test that has some must hold "scn" at the snapshot's until its source is created.
"""

from core import result, statement, view


def facts(session):
    defaults = {"UNDO_RETENTION": "3600", "DATABASE_ROLE": "PRIMARY"}
    return defaults | session.database.facts | (session.database.control().get("settings") or {})


@statement(r"^SELECT DECODE\(major")
def variables(session, match, binds):
    """The script's pieces of SQL that depend on the release."""
    known = facts(session)
    names = ["CONTAINER_ID", "CONTAINER_UID", "CONTAINER_NAME", "CONTAINER_SUPPLEMENTAL_LOGGING"]
    row = [repr(known[name]) for name in names] + ["guard_id"]
    return result([row], names[:3] + ["container_logging", "guard_id"])


@statement(r"^SELECT '([^']+)' \|\|.* FROM .*sys\.\w+\$ AS OF SCN \d+")
def records(session, match, binds):
    return result([record] for record in session.database.records if record.startswith(match[1]))


@view("dual", "dummy")
def dual(session):
    return [("X",)]


@view(
    "v$database",
    "dbid name current_scn database_role log_mode force_logging supplemental_log_data_min supplemental_log_data_pk "
    "supplemental_log_data_ui supplemental_log_data_fk supplemental_log_data_all",
)
def database(session):
    known = facts(session)
    identity = [int(known["DBID"]), known["DATABASE_NAME"], session.database.current_scn(), known["DATABASE_ROLE"]]
    return [(*identity, known["LOG_MODE"], known["FORCE_LOGGING"], *known["SUPPLEMENTAL_LOGGING"].split(","))]


@view("v$database_incarnation", "resetlogs_id status")
def incarnations(session):
    return [(int(facts(session)["RESETLOGS_ID"]), "CURRENT")]


@view("gv$transaction", "start_scn")
def transactions(session):
    """The simulator does not say which are open, so one is as old as any can be."""
    return [(int(facts(session)["OLDEST_OPEN_SCN"]),)]


@view("v$parameter", "name value")
def parameters(session):
    known = facts(session)
    return [(name.lower(), known[name]) for name in ["ARCHIVE_LAG_TARGET", "DB_BLOCK_CHECKSUM", "UNDO_RETENTION"]]


@view("nls_database_parameters", "parameter value")
def nls_parameters(session):
    known = facts(session)
    return [("NLS_CHARACTERSET", known["CHARACTER_SET"]), ("NLS_NCHAR_CHARACTERSET", known["NATIONAL_CHARACTER_SET"])]


@view("dba_supplemental_logging", "minimal primary_key unique_index foreign_key all_column")
def container_logging(session):
    return [facts(session)["CONTAINER_SUPPLEMENTAL_LOGGING"].split(",")]


def given_view(name, columns):
    view(name, columns)(lambda session: (session.database.control().get("views") or {}).get(name, []))


given_view("dba_tables", "owner table_name tablespace_name compression")
given_view("dba_tab_partitions", "table_owner table_name tablespace_name compression")
given_view("dba_tab_subpartitions", "table_owner table_name tablespace_name compression")
given_view("dba_lobs", "owner table_name tablespace_name")
given_view("dba_tablespaces", "tablespace_name encrypted")
given_view("dba_encrypted_columns", "owner table_name column_name")
