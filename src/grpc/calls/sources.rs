//! Calls about sources and their dictionaries.

use std::mem::discriminant;

use super::unless_missing;
use crate::{
    capture::{
        Service, SourceEntry,
        admin::{create, sources},
        state::{Scope, parameters},
    },
    error::{Class, Error, Reason, Result},
    grpc::{
        etag::{check_etag, etag},
        field_mask::apply_mask,
        page::{Page, table_key},
    },
    proto::*,
};

pub fn create_source(service: &Service, request: CreateSourceRequest) -> Result<CreateSourceResponse> {
    let wanted = request.source.ok_or_else(|| Error::invalid("the request has no `source`"))?;
    let dictionary = request.dictionary.as_ref();
    let (source, _claim) = create::begin_source(&service.registry, &service.uploads, wanted, dictionary)?;
    create::finish_source(&service.registry, &source)?;
    service.uploads.use_up(dictionary);
    Ok(CreateSourceResponse { source: Some(describe(service, &source)) })
}

pub fn get_source(service: &Service, request: GetSourceRequest) -> Result<GetSourceResponse> {
    Ok(GetSourceResponse { source: Some(describe(service, &*service.registry.source(&request.name)?)) })
}

pub fn list_sources(service: &Service, request: ListSourcesRequest) -> Result<ListSourcesResponse> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let (sources, next_page_token) =
        page.of(service.registry.sources(), |source| source.name.clone().into(), |source| describe(service, &source));
    Ok(ListSourcesResponse { sources, next_page_token })
}

pub fn update_source(service: &Service, request: UpdateSourceRequest) -> Result<UpdateSourceResponse> {
    let patch = request.source.ok_or_else(|| Error::invalid("the request has no `source`"))?;
    let entry = service.registry.source(&patch.name)?;
    let entry = entry.administer()?;
    let before = entry.record();
    check_etag(&patch.etag, &before.id, before.revision)?;
    if patch.kind.is_some() && patch.kind.as_ref().map(discriminant) != before.settings.kind.as_ref().map(discriminant)
    {
        return Err(Error::invalid("a source's kind of database cannot be changed").remedy("Create another source"));
    }
    let mutable = before.kind_field();
    let settings = apply_mask("tailrace.v1.Source", &[mutable], &before.settings, &patch, request.update_mask)?;
    sources::update(&service.registry, &entry, settings)?;
    Ok(UpdateSourceResponse { source: Some(describe(service, &entry)) })
}

pub fn delete_source(service: &Service, request: DeleteSourceRequest) -> Result<DeleteSourceResponse> {
    let deleted = service.registry.source(&request.name).and_then(|entry| {
        let entry = entry.administer()?;
        check_etag(&request.etag, &entry.id, entry.record().revision)?;
        sources::delete(&service.registry, entry)
    });
    unless_missing(deleted, request.allow_missing).map(|()| DeleteSourceResponse {})
}

pub fn load_dictionary(service: &Service, request: LoadDictionaryRequest) -> Result<LoadDictionaryResponse> {
    let entry = service.registry.source(&request.source)?;
    let dictionary = request.dictionary.as_ref();
    let scn = sources::load_dictionary(&service.registry, &entry.administer()?, &service.uploads, dictionary)?;
    Ok(LoadDictionaryResponse { scn })
}

pub fn prune_dictionary(service: &Service, request: PruneDictionaryRequest) -> Result<PruneDictionaryResponse> {
    let entry = service.registry.source(&request.source)?;
    sources::prune(&service.registry, &entry.administer()?, parameters::limit(request.scn))?;
    Ok(PruneDictionaryResponse { source: Some(describe(service, &entry)) })
}

pub fn list_dictionary_versions(
    service: &Service,
    request: ListDictionaryVersionsRequest,
) -> Result<ListDictionaryVersionsResponse> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let all = service.registry.source(&request.source)?.get()?.dictionary_versions()?;
    // Several versions can share an SCN, so a key also counts within it.
    let keyed = all.chunk_by(|a, b| a.scn == b.scn).flat_map(|same| same.iter().zip(0_u64..));
    let (versions, next_page_token) = page.of(
        keyed,
        |(version, index)| [version.scn.to_be_bytes(), index.to_be_bytes()].concat(),
        |(version, _)| version.clone(),
    );
    Ok(ListDictionaryVersionsResponse { versions, next_page_token })
}

pub fn list_tables(service: &Service, request: ListTablesRequest) -> Result<ListTablesResponse> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let source = service.registry.source(&request.source)?.get()?;
    let as_of = parameters::limit(request.scn);
    let first_scn = source.database().first_scn;
    if as_of.is_some_and(|scn| scn < first_scn) {
        let cause = format!("SCN {} is before the oldest dictionary held, of SCN {first_scn}", request.scn);
        return Err(Error::new(Class::OutOfRange, Reason::BeforeFirstDictionary, cause));
    }
    let catalog = source.catalog(as_of)?;
    let mut names = Scope::new(&request.object_owner, &request.object_name).matches(&*catalog);
    names.retain(|name| page.is_ahead(&table_key(&name.object_owner, &name.object_name)));
    let (tables, next_page_token) = page.of(
        catalog.definitions(names),
        |table| table_key(&table.object_owner, &table.object_name),
        |table| TableDefinition::clone(&table),
    );
    Ok(ListTablesResponse { tables, next_page_token })
}

fn describe(service: &Service, entry: &SourceEntry) -> Source {
    let record = entry.record();
    let mut source = Source {
        captures: service.registry.captures_of(entry).iter().map(|capture| capture.name.clone()).collect(),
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
