//! Changes that are committed together.

use bytes::Bytes;

/// Later changes override earlier ones. A table's name has no NUL in it.
#[derive(Clone, Default)]
pub struct WriteBatch {
    pub(super) changes: Vec<(String, Vec<u8>, Change)>,
}

#[derive(Clone)]
pub(super) enum Change {
    Put(Bytes),
    Delete,
    DeletePrefix,
}

impl WriteBatch {
    pub fn put(&mut self, table: &str, key: impl AsRef<[u8]>, value: impl Into<Vec<u8>>) -> &mut Self {
        self.add(table, key.as_ref(), Change::Put(value.into().into()))
    }

    pub fn delete(&mut self, table: &str, key: impl AsRef<[u8]>) -> &mut Self {
        self.add(table, key.as_ref(), Change::Delete)
    }

    pub fn delete_prefix(&mut self, table: &str, prefix: impl AsRef<[u8]>) -> &mut Self {
        self.add(table, prefix.as_ref(), Change::DeletePrefix)
    }

    fn add(&mut self, table: &str, key: &[u8], change: Change) -> &mut Self {
        self.changes.push((table.to_owned(), key.to_vec(), change));
        self
    }
}
