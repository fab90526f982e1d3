//! Makes the sources, captures and rules of the config file exist. Doing it again changes nothing, and it never
//! starts a capture that exists, or drops anything but rules that the file once had.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    sync::Arc,
    thread,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use prost::Message;
use prost_types::FieldMask;
use ring::digest::{SHA256, digest};

use super::options::CaptureSpec;
use crate::{
    capture::Service,
    cli::{admin::dialect_of, spec::SourceSpec},
    error::{Class, Error, IoContext, Reason, Result},
    grpc::calls,
    proto::{
        AddRulesRequest, Capture, CaptureParameters, CreateCaptureRequest, CreateSourceRequest, Dialect,
        DictionarySnapshot, GetCaptureRequest, GetSourceRequest, ListRulesRequest, Rule, Source, UpdateCaptureRequest,
        UpdateSourceRequest, dictionary_snapshot::Content,
    },
};

/// Marks the rules that the file owns, among those added by calls.
const RULE_PREFIX: &str = "config-";
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(10))
    .without_max_times();

#[derive(Default)]
pub struct Declared {
    sources: BTreeMap<String, SourceSpec>,
    captures: BTreeMap<String, CaptureSpec>,
}

impl Declared {
    /// Refuses what is wrong without asking a source.
    pub fn new(sources: BTreeMap<String, SourceSpec>, captures: BTreeMap<String, CaptureSpec>) -> Result<Self> {
        for (name, source) in &sources {
            source.new_kind().map_err(|error| in_file("source", name, error))?;
        }
        for (name, capture) in &captures {
            let checked = capture.parameters.apply(Dialect::Oracle, &mut CaptureParameters::default());
            checked.and(rules(capture, Dialect::Oracle)).map_err(|error| in_file("capture", name, error))?;
        }
        Ok(Self { sources, captures })
    }

    /// Fails on a mistake in the file. What may only be too early, such as a database that is not up yet, is tried
    /// again in the background.
    pub fn apply(mut self, service: Arc<Service>) -> Result<()> {
        if let Some(mistake) = self.attempt(&service).into_iter().next() {
            return Err(mistake);
        }
        let retry = move || {
            for pause in RETRIES.build() {
                if self.sources.is_empty() && self.captures.is_empty() {
                    break;
                }
                thread::sleep(pause);
                self.attempt(&service).iter().for_each(|error| tracing::error!(%error, "cannot apply the config file"));
            }
        };
        thread::Builder::new().name("config".to_owned()).spawn(retry).map(drop).doing(|| "start a thread")
    }

    /// Keeps what failed, and returns the failures that waiting will not mend.
    fn attempt(&mut self, service: &Service) -> Vec<Error> {
        let mut mistakes = Vec::new();
        let mut failed = |kind, name: &str, result: Result<()>| {
            let Err(error) = result.map_err(|error| in_file(kind, name, error)) else { return false };
            if may_pass(&error) {
                tracing::warn!(%error, "trying again later")
            } else {
                mistakes.push(error)
            }
            true
        };
        self.sources.retain(|name, spec| failed("source", name, apply_source(service, name, spec)));
        self.captures.retain(|name, spec| {
            self.sources.contains_key(spec.source.as_ref().unwrap_or(name))
                || failed("capture", name, apply_capture(service, name, spec))
        });
        mistakes
    }
}

/// A database that is being set up lacks its roles and privileges for a while, so any refusal of its own counts,
/// except Oracle's of a password: trying that again would lock the account.
fn may_pass(error: &Error) -> bool {
    matches!(error.class(), Class::Unavailable | Class::Conflict | Class::DiskFull | Class::Halted)
        || matches!(
            error.reason(),
            Reason::OraclePrivilegeMissing
                | Reason::PostgresConnectionRefused
                | Reason::PostgresError
                | Reason::PostgresLimit
                | Reason::PostgresLoginFailed
                | Reason::PostgresNotReady
                | Reason::PostgresPrivilegeMissing
                | Reason::PostgresProtocol
                | Reason::PostgresTooOld
                | Reason::Restricted
        )
}

fn in_file(kind: &str, name: &str, error: Error) -> Error {
    error.at(format_args!("{kind} {name:?} of the config file"))
}

fn if_found<T>(result: Result<Option<T>>) -> Result<Option<T>> {
    result.or_else(|error| if error.class() == Class::NotFound { Ok(None) } else { Err(error) })
}

fn get_source(service: &Service, name: &str) -> Result<Option<Source>> {
    calls::get_source(service, GetSourceRequest { name: name.to_owned() }).map(|response| response.source)
}

fn apply_source(service: &Service, name: &str, spec: &SourceSpec) -> Result<()> {
    let source = Source { name: name.to_owned(), kind: Some(spec.new_kind()?), ..Default::default() };
    match if_found(get_source(service, name))? {
        Some(present) if present.kind == source.kind => {}
        Some(_) => {
            let paths = vec![if spec.postgres.is_some() { "postgres" } else { "oracle" }.to_owned()];
            calls::update_source(
                service,
                UpdateSourceRequest { source: Some(source), update_mask: Some(FieldMask { paths }) },
            )?;
            tracing::info!(source = name, "altered by the config file");
        }
        None => {
            let read = |path| fs::read(path).doing(|| format!("read the dictionary {path:?}"));
            let data = spec.dictionary.as_ref().map(read).transpose()?;
            let dictionary = data.map(|data| DictionarySnapshot { content: Some(Content::Data(data)) });
            calls::create_source(service, CreateSourceRequest { source: Some(source), dictionary })?;
            tracing::info!(source = name, "created by the config file");
        }
    }
    Ok(())
}

fn apply_capture(service: &Service, name: &str, spec: &CaptureSpec) -> Result<()> {
    let source = spec.source.as_deref().unwrap_or(name);
    let dialect = dialect_of(get_source(service, source)?.unwrap_or_default().kind.as_ref());
    let rules = rules(spec, dialect)?;
    let present = calls::get_capture(service, GetCaptureRequest { name: name.to_owned() });
    let present = if_found(present.map(|response| response.capture))?;
    let mut parameters = present.as_ref().and_then(|capture| capture.parameters.clone()).unwrap_or_default();
    let paths = spec.parameters.apply(dialect, &mut parameters)?;
    let capture = Capture { name: name.to_owned(), parameters: Some(parameters), ..Default::default() };

    let Some(present) = present else {
        let capture =
            Capture { source: source.to_owned(), start_scn: spec.start_scn.map_or(0, |scn| scn.0), ..capture };
        let start = spec.start.unwrap_or(true);
        let created = calls::create_capture(
            service,
            CreateCaptureRequest { capture: Some(capture), rules, start, ..Default::default() },
        )?;
        report(name, "created by the config file", &created.warnings);
        return Ok(());
    };
    if present.source != source {
        return Err(Error::invalid(format!("it exists, and reads source {:?}", present.source))
            .remedy("Give the new capture another name"));
    }
    if !paths.is_empty() {
        let request =
            UpdateCaptureRequest { capture: Some(capture), update_mask: Some(FieldMask { paths }), replay: false };
        let altered = calls::update_capture(service, request)?;
        if altered.capture.is_some_and(|altered| altered.etag != present.etag) {
            report(name, "altered by the config file", &altered.warnings);
        }
    }
    apply_rules(service, name, rules)
}

/// Swaps the file's rules in one step, so that no transaction is judged by a mixture of old and new. They come
/// first and in the file's order, as on a new server, so that their precedence does not depend on earlier edits.
fn apply_rules(service: &Service, capture: &str, mut rules: Vec<Rule>) -> Result<()> {
    let etag =
        calls::get_capture(service, GetCaptureRequest { name: capture.to_owned() })?.capture.unwrap_or_default().etag;
    let mut present = Vec::new();
    let mut request = ListRulesRequest { capture: capture.to_owned(), ..Default::default() };
    loop {
        let page = calls::list_rules(service, request.clone())?;
        present.extend(page.rules);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    rules.extend(present.iter().filter(|rule| !rule.name.starts_with(RULE_PREFIX)).cloned());
    if rules == present {
        return Ok(());
    }
    let request =
        AddRulesRequest { capture: capture.to_owned(), rules, remove_others: true, etag, ..Default::default() };
    let response = calls::add_rules(service, request)?;
    let mut seen = HashSet::new();
    let names = response.names.iter().filter(|name| seen.insert(*name));
    if !names.eq(present.iter().map(|rule| &rule.name)) || response.added_count > 0 {
        report(capture, "its rules were changed by the config file", &response.warnings);
    }
    Ok(())
}

/// A rule without a name is named by its content, so that it keeps its name when others come and go.
fn rules(spec: &CaptureSpec, dialect: Dialect) -> Result<Vec<Rule>> {
    let mut all = Vec::new();
    for (index, rule_spec) in spec.rules.iter().enumerate() {
        for mut rule in rule_spec.rules(dialect).map_err(|error| error.at(format_args!("rule {}", index + 1)))? {
            if rule.name.is_empty() {
                rule.name = hex::encode(&digest(&SHA256, &rule.encode_to_vec()).as_ref()[..6]);
            }
            rule.name.insert_str(0, RULE_PREFIX);
            all.push(rule);
        }
    }
    Ok(all)
}

fn report(capture: &str, event: &str, warnings: &[String]) {
    tracing::info!(capture, "{event}");
    warnings.iter().for_each(|warning| tracing::warn!(capture, warning));
}
