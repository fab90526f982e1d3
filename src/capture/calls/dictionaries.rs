//! A source's dictionary: its versions, its tables, a fresh snapshot, and forgetting old versions.

use crate::{
    capture::{
        Service,
        page::{Page, table_key},
        parameters,
        preparations::Scope,
        source_entry::SourceEntry,
    },
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{
        ListDictionaryVersionsRequest, ListDictionaryVersionsResponse, ListTablesRequest, ListTablesResponse,
        LoadDictionaryRequest, LoadDictionaryResponse, PruneDictionaryRequest, PruneDictionaryResponse,
        TableDefinition,
    },
};

impl Service {
    pub fn load_dictionary(&self, request: LoadDictionaryRequest) -> Result<LoadDictionaryResponse> {
        let entry = self.registry.source(&request.source)?;
        let _admin = entry.administer()?;
        let source = entry.get()?;
        let loader = source.snapshot_loader().ok_or_else(|| {
            Error::invalid(format!("a {} source reads its dictionary from the database", entry.dialect().spec().name))
        })?;
        entry.record().kind()?.check_snapshot(request.dictionary.as_ref())?;
        let snapshot = self.uploads.read(request.dictionary.as_ref())?;
        // A run learns of snapshots when it begins.
        let scn = self.while_source_halted(&entry, || loader.load_dictionary(&snapshot))?;
        entry.refresh();
        self.uploads.use_up(request.dictionary.as_ref());
        Ok(LoadDictionaryResponse { scn })
    }

    pub fn prune_dictionary(&self, request: PruneDictionaryRequest) -> Result<PruneDictionaryResponse> {
        let entry = self.registry.source(&request.source)?;
        self.prune(&entry, parameters::limit(request.scn))?;
        Ok(PruneDictionaryResponse { source: Some(self.describe_source(&entry)) })
    }

    /// Keeps what the source's captures need, and what a start at `keep_scn` would.
    pub(in crate::capture) fn prune(&self, entry: &SourceEntry, keep_scn: Option<Scn>) -> Result<()> {
        // No capture is created or moved back meanwhile, and checkpoints only move forward.
        let _admin = entry.administer()?;
        let needs = self.registry.captures_of(entry).into_iter().map(|capture| {
            let durable = capture.durable();
            durable.checkpoint.as_ref().map_or(durable.record.start_scn, |checkpoint| checkpoint.needed_scn)
        });
        let source = entry.get()?;
        let latest = || Ok::<_, Error>(source.dictionary_versions()?.last().map_or(0, |version| version.scn));
        source.prune(needs.chain(keep_scn).min().map_or_else(latest, Ok)?).map(|()| entry.refresh())
    }

    pub fn list_dictionary_versions(
        &self,
        request: ListDictionaryVersionsRequest,
    ) -> Result<ListDictionaryVersionsResponse> {
        let page = Page::new(request.page_size, &request.page_token)?;
        let all = self.registry.source(&request.source)?.get()?.dictionary_versions()?;
        // Several versions can share an SCN, so a key also counts within it.
        let keyed = all.chunk_by(|a, b| a.scn == b.scn).flat_map(|same| same.iter().zip(0_u64..));
        let (versions, next_page_token) = page.of(
            keyed,
            |(version, index)| [version.scn.to_be_bytes(), index.to_be_bytes()].concat(),
            |(version, _)| version.clone(),
        );
        Ok(ListDictionaryVersionsResponse { versions, next_page_token })
    }

    pub fn list_tables(&self, request: ListTablesRequest) -> Result<ListTablesResponse> {
        let page = Page::new(request.page_size, &request.page_token)?;
        let source = self.registry.source(&request.source)?.get()?;
        let (as_of, first_scn) = (parameters::limit(request.scn), source.database().first_scn);
        if as_of.is_some_and(|scn| scn < first_scn) {
            let cause = format!("SCN {} is before the oldest dictionary held, of SCN {first_scn}", request.scn);
            return Err(Error::new(Class::OutOfRange, Reason::BeforeFirstDictionary, cause));
        }
        let found = Scope::new(&request.object_owner, &request.object_name).matches(&*source.catalog(as_of)?);
        let (tables, next_page_token) = page.of(
            found,
            |table| table_key(&table.object_owner, &table.object_name),
            |table| TableDefinition::clone(&table),
        );
        Ok(ListTablesResponse { tables, next_page_token })
    }
}
