//! A value that is too long for an expression. It is put together in a temporary LOB, which a bind variable holds.

use std::fmt::Write;

use super::literal;
use crate::proto::{ColumnDefinition, ValueKind, column::Value};

/// The most that an expression gives in SQL, for raw bytes and for text in any character set.
pub const EXPRESSION_BYTES: usize = 2000;

pub struct Variable {
    /// With its colon.
    pub name: String,
    pub type_name: &'static str,
}

impl Variable {
    pub fn new(number: usize, column: &ColumnDefinition) -> Self {
        let type_name = match column.kind() {
            ValueKind::Raw => "BLOB",
            _ if literal::is_national(column) => "NCLOB",
            _ => "CLOB",
        };
        Self { name: format!(":v{number}"), type_name }
    }

    pub fn declare(&self) -> String {
        let Self { name, type_name } = self;
        format!("VARIABLE {} {type_name}\nBEGIN\n  DBMS_LOB.CREATETEMPORARY({name}, TRUE);\nEND;\n/\n", &name[1..])
    }

    /// `None` unless the piece is text or bytes.
    pub fn append(&self, piece: &Value) -> Option<String> {
        let text = if self.type_name == "NCLOB" { literal::national_text } else { literal::text };
        let parts: Vec<String> = match piece {
            Value::Raw(bytes) => bytes.chunks(EXPRESSION_BYTES).map(literal::raw).collect(),
            Value::Text(own) => literal::parts(own, EXPRESSION_BYTES).map(text).collect(),
            Value::Typed(typed) => literal::parts(&typed.text, EXPRESSION_BYTES).map(text).collect(),
            _ => return None,
        };
        let mut calls = String::new();
        for part in parts {
            let _ = writeln!(calls, "  DBMS_LOB.APPEND({}, TO_{}({part}));", self.name, self.type_name);
        }
        Some(if calls.is_empty() { calls } else { format!("BEGIN\n{calls}END;\n/\n") })
    }

    pub fn free(&self) -> String {
        format!("BEGIN\n  DBMS_LOB.FREETEMPORARY({});\nEND;\n/\n", self.name)
    }
}

/// The bytes of a value that a variable could hold; 0 for any other.
pub fn length(value: &Value) -> usize {
    match value {
        Value::Raw(bytes) => bytes.len(),
        Value::Text(text) => text.len(),
        Value::Typed(typed) => typed.text.len(),
        _ => 0,
    }
}
