//! Reading, changing and deleting sources.

use std::mem::discriminant;

use prost::Message;

use super::unless_missing;
use crate::{
    capture::{
        Service,
        conventions::{check_etag, etag},
        field_mask::apply_mask,
        page::Page,
        records::{SOURCES, SourceRecord},
        source_entry::{self, SourceEntry},
        worker,
    },
    error::{Class, Error, Reason, Result},
    proto::{
        self, DeleteSourceRequest, DeleteSourceResponse, GetSourceRequest, GetSourceResponse, ListSourcesRequest,
        ListSourcesResponse, UpdateSourceRequest, UpdateSourceResponse,
    },
    store::Batch,
};

impl Service {
    pub fn get_source(&self, request: GetSourceRequest) -> Result<GetSourceResponse> {
        Ok(GetSourceResponse { source: Some(self.describe_source(&*self.registry.source(&request.name)?)) })
    }

    pub fn list_sources(&self, request: ListSourcesRequest) -> Result<ListSourcesResponse> {
        let page = Page::new(request.page_size, &request.page_token)?;
        let (sources, next_page_token) = page.of(
            self.registry.sources(),
            |source| source.name.clone().into(),
            |source| self.describe_source(&source),
        );
        Ok(ListSourcesResponse { sources, next_page_token })
    }

    pub fn update_source(&self, request: UpdateSourceRequest) -> Result<UpdateSourceResponse> {
        let patch = request.source.ok_or_else(|| Error::invalid("the request has no `source`"))?;
        let entry = self.registry.source(&patch.name)?;
        let _admin = entry.administer()?;
        let before = entry.record();
        check_etag(&patch.etag, &before.id, before.revision)?;
        if patch.kind.is_some()
            && patch.kind.as_ref().map(discriminant) != before.settings.kind.as_ref().map(discriminant)
        {
            return Err(Error::invalid("a source's kind of database cannot be changed").remedy("Create another source"));
        }
        let mutable = before.kind_field();
        let mut settings = apply_mask("tailrace.v1.Source", &[mutable], &before.settings, &patch, request.update_mask)?;
        settings.kind = Some(source_entry::checked(&self.shared, settings.kind)?);
        if settings != before.settings {
            self.reopen_source(&entry, SourceRecord { settings, revision: before.revision + 1, ..before })?;
        }
        Ok(UpdateSourceResponse { source: Some(self.describe_source(&entry)) })
    }

    /// The captures stop first, because two open copies of one source would each write its dictionary.
    fn reopen_source(&self, entry: &SourceEntry, record: SourceRecord) -> Result<()> {
        self.while_source_halted(entry, || {
            let source = record.open(&self.shared)?;
            self.shared.store.commit(Batch::default().put(SOURCES, &record.id, record.encode_to_vec()))?;
            entry.replace(record, source);
            Ok(())
        })
    }

    /// Runs `change` while none of a source's captures is running. The caller administers the source.
    pub(super) fn while_source_halted<T>(&self, entry: &SourceEntry, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let captures = self.registry.captures_of(entry);
        let _admins = captures.iter().map(|capture| capture.administer()).collect::<Result<Vec<_>>>()?;
        let running: Vec<_> = captures.iter().filter(|capture| capture.is_running()).cloned().collect();
        worker::halt(&running, None);
        let outcome = change();
        running.iter().for_each(|capture| capture.resume());
        outcome
    }

    pub fn delete_source(&self, request: DeleteSourceRequest) -> Result<DeleteSourceResponse> {
        let found = unless_missing(self.registry.source(&request.name), request.allow_missing)?;
        let Some(entry) = found else { return Ok(DeleteSourceResponse {}) };
        let Some(mut deleted) = unless_missing(entry.administer(), request.allow_missing)? else {
            return Ok(DeleteSourceResponse {});
        };
        check_etag(&request.etag, &entry.id, entry.record().revision)?;
        let captures = self.describe_source(&entry).captures;
        if !captures.is_empty() {
            let cause = format!("source {} is read by {}", entry.name, captures.join(", "));
            return Err(
                Error::new(Class::FailedPrecondition, Reason::SourceInUse, cause).remedy("Drop its captures first")
            );
        }
        if self.leftovers.lock().iter().any(|leftover| leftover.is_of(&entry)) {
            // The last chance to remove a slot that an unfinished capture may have left.
            self.clear_leftovers();
        }
        self.shared.store.commit(Batch::default().delete_source_state(&entry.id).delete(SOURCES, &entry.id))?;
        *deleted = true;
        self.registry.remove_source(&entry.name);
        Ok(DeleteSourceResponse {})
    }

    pub(super) fn describe_source(&self, entry: &SourceEntry) -> proto::Source {
        let record = entry.record();
        let mut source = proto::Source {
            captures: self.registry.captures_of(entry).iter().map(|capture| capture.name.clone()).collect(),
            etag: etag(&record.id, record.revision),
            capabilities: Some(entry.capabilities()),
            ..record.settings
        };
        match entry.get().map(|source| source.database()) {
            Ok(database) => {
                (source.database_name, source.database_id) = (database.name, database.identifier);
                source.first_scn = database.first_scn;
            }
            Err(error) => source.problem = error.to_string(),
        }
        source
    }
}
