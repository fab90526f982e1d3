//! What a destination has to know about the source of its stream.

use crate::proto::{Dialect, Heartbeat, TableDefinition};

#[derive(Clone, Copy, Default)]
pub struct Source {
    /// `None` while a server of version 0.1.0, whose heartbeats do not say, has sent no definition.
    pub dialect: Option<Dialect>,
    pub can_copy: bool,
}

impl Source {
    pub fn learn_from_heartbeat(&mut self, heartbeat: &Heartbeat) {
        if let Some(source) = &heartbeat.source {
            *self = Self { dialect: Some(source.dialect()), can_copy: source.copy };
        }
    }

    pub fn learn_from_definition(&mut self, definition: &TableDefinition) {
        // Without columns it is only a record of a name.
        if self.dialect.is_none() && !definition.columns.is_empty() {
            // The only kind of source that version 0.1.0 could copy.
            let can_copy = definition.dialect() == Dialect::Postgresql;
            *self = Self { dialect: Some(definition.dialect()), can_copy };
        }
    }

    /// The dialects that the source may have.
    pub fn dialects(&self) -> &[Dialect] {
        match &self.dialect {
            Some(dialect) => std::slice::from_ref(dialect),
            None => &[Dialect::Oracle, Dialect::Postgresql],
        }
    }
}
