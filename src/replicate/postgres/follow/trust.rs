//! Keeps a source's users from running their code with apply's privileges.
//!
//! Apply never runs a user's text and never creates a function. But a check, an index or a generated column calls
//! functions for every row that apply writes, and so does a type through its domain's checks or its casts.

use crate::{
    dialect::schema_objects::UNTRUSTED_FUNCTIONS,
    error::Result,
    proto::{SchemaObject, SchemaObjectKind as Kind},
    replicate::postgres::{database::Database, failure::refused},
};

/// No row for a type that does not exist. Otherwise the untrusted functions that its values can reach, if any.
const TYPE: &str = "
    WITH RECURSIVE inside(oid) AS (
      SELECT to_regtype($1)::oid
      UNION SELECT d.refobjid FROM inside, LATERAL (
        SELECT 'pg_type'::regclass::oid, inside.oid
        UNION ALL SELECT 'pg_class'::regclass::oid, typrelid FROM pg_type WHERE oid = inside.oid
        UNION ALL SELECT 'pg_constraint'::regclass::oid, oid FROM pg_constraint WHERE contypid = inside.oid) part(class, oid)
      JOIN pg_depend d ON classid = part.class AND objid = part.oid AND refclassid = 'pg_type'::regclass AND refobjid >= 16384)
    SELECT array_to_string({untrusted functions}, ', ') FROM (
      SELECT string_agg(code, ' ') FROM inside, LATERAL (
        SELECT conbin::text FROM pg_constraint WHERE contypid = inside.oid
        UNION ALL SELECT ':funcid ' || castfunc FROM pg_cast WHERE inside.oid IN (castsource, casttarget) AND castfunc >= 16384
          AND (SELECT lanname NOT IN ('c', 'internal') FROM pg_language l, pg_proc p WHERE p.oid = castfunc AND l.oid = prolang)
        UNION ALL SELECT ':funcid ' || rngsubdiff::oid FROM pg_range WHERE rngtypid = inside.oid) c(code)
      WHERE inside.oid >= 16384) all_code(code)
    WHERE to_regtype($1) IS NOT NULL";

/// Harmless where apply does not run them for each row. It gives every column of the source its value.
const IN_DEFAULTS: [&str; 11] = [
    "nextval(regclass)",
    "currval(regclass)",
    "current_setting(text)",
    "current_setting(text,boolean)",
    "current_database()",
    "\"current_schema\"()",
    "inet_client_addr()",
    "pg_backend_pid()",
    "pg_current_xact_id()",
    "txid_current()",
    "timeofday()",
];

const COLLATION: &str = "SELECT WHERE to_regcollation($1) IS NOT NULL";

const EXTENSION: &str = "
    SELECT FROM pg_extension e JOIN pg_namespace n ON n.oid = extnamespace
    WHERE nspname = $1::text::name AND extname = $2::text::name";

/// One that is there already, or that PostgreSQL lets any user install.
const INSTALLABLE: &str = "
    SELECT FROM pg_available_extensions e JOIN pg_available_extension_versions v ON (v.name, v.version) = (e.name, e.default_version)
    WHERE e.name = $1::text::name AND (v.trusted OR e.installed_version IS NOT NULL)";

/// Why an object must not or cannot be made in the destination.
pub async fn refusal(database: &mut Database, object: &SchemaObject) -> Result<Option<String>> {
    if let Some(reason) = own_refusal(object) {
        return Ok(Some(reason));
    }
    if object.kind() == Kind::Extension && database.query(INSTALLABLE, &[&object.name]).await?.is_empty() {
        return Ok(Some("the destination does not have it among its trusted extensions".to_owned()));
    }
    for extension in &object.needed_extensions {
        let schema = &extension.object_owner;
        let name = &extension.object_name;
        if database.query(EXTENSION, &[schema, name]).await?.is_empty() {
            return Ok(Some(format!("the destination has no extension {name:?} in schema {schema:?}")));
        }
    }
    for collation in &object.needed_collations {
        if database.query(COLLATION, &[collation]).await?.is_empty() {
            return Ok(Some(format!("the destination has no collation {collation}")));
        }
    }
    for name in &object.needed_types {
        if let Some(reason) = type_refusal(database, name).await? {
            return Ok(Some(reason));
        }
    }
    Ok(None)
}

/// The part of [`refusal`] that holds for any destination.
pub fn own_refusal(object: &SchemaObject) -> Option<String> {
    if object.transformed {
        return Some("it names a column that a transformation changes".to_owned());
    }
    let is_default = object.kind() == Kind::Default || object.definition.starts_with("DEFAULT ");
    let functions = object.untrusted_functions.iter().map(String::as_str);
    let functions: Vec<_> = functions.filter(|function| !(is_default && IN_DEFAULTS.contains(function))).collect();
    (!functions.is_empty()).then(|| format!("it could run {} with apply's privileges", functions.join(", ")))
}

pub async fn type_refusal(database: &mut Database, name: &str) -> Result<Option<String>> {
    let sql = TYPE.replace("{untrusted functions}", UNTRUSTED_FUNCTIONS);
    let Some(row) = database.query(&sql, &[&name]).await?.pop() else {
        return Ok(Some(format!("the destination has no type {name}")));
    };
    let functions: String = row.try_get(0).map_err(refused)?;
    Ok((!functions.is_empty()).then(|| format!("type {name} could run {functions} with apply's privileges")))
}
