//! A blocking connection that speaks the simple query protocol, and replication commands if asked to.

use std::{
    ops::Range,
    str::FromStr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::BytesMut;
use postgres_protocol::{
    authentication::{md5_hash, sasl},
    message::frontend,
};

use super::{
    failure::{from_server, keep_most_telling, scram_failed, unavailable},
    link::Link,
    message::{Cursor, backend, frame, login, malformed},
    silence::{Ask, Backend, Silence, WaitingFor},
    url::{Address, ChannelBinding, Url},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
};

/// On top of the settings that every connection pins.
const SETTINGS: [(&str, &str); 11] = [
    ("search_path", "pg_catalog,pg_temp"),
    ("quote_all_identifiers", "off"),
    // A query then fails instead of leaving rows out.
    ("row_security", "off"),
    ("default_transaction_read_only", "off"),
    ("lock_timeout", "60s"),
    ("synchronous_commit", "local"),
    ("client_min_messages", "error"),
    ("jit", "off"),
    // So that the server gives up a vanished client's locks and snapshot in a minute, and not in two hours.
    ("tcp_keepalives_idle", "30"),
    ("tcp_keepalives_interval", "10"),
    ("tcp_keepalives_count", "3"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Sql,
    Replication,
}

pub struct Connection {
    pub link: Arc<Link>,
    /// Received bytes, of which the first `taken` have been dealt with.
    inbox: Vec<u8>,
    taken: usize,
    scratch: Box<[u8]>,
    silence: Silence,
    backend_pid: u32,
    pub major_version: u32,
    pub server_encoding: String,
    is_standby: bool,
}

/// One row of a result, as text.
pub struct Row(Vec<Option<String>>);

impl Row {
    /// Empty for NULL.
    pub fn text(&self, column: usize) -> &str {
        self.0.get(column).and_then(Option::as_deref).unwrap_or_default()
    }

    pub fn is_true(&self, column: usize) -> bool {
        self.text(column) == "t"
    }

    pub fn parse<T: FromStr>(&self, column: usize) -> Result<T> {
        self.text(column).parse().map_err(|_| malformed("a result of an unexpected type"))
    }

    pub fn lsn(&self, column: usize) -> Result<Scn> {
        parse_lsn(self.text(column)).ok_or_else(|| malformed("an LSN that is not one"))
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_str(self.text(column)).map_err(|_| malformed("JSON of an unexpected shape"))
    }
}

pub fn parse_lsn(text: &str) -> Option<Scn> {
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    let (high, low) = text.split_once('/')?;
    Some(half(high)? << 32 | half(low)?)
}

pub fn spell_lsn(lsn: Scn) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

impl Connection {
    pub fn open(url: &Url, password: Option<&str>, mode: Mode) -> Result<Self> {
        let mut failure = None;
        for address in &url.addresses {
            for encrypted in url.attempts(address) {
                match Self::attempt(url, address, *encrypted, password, mode) {
                    Ok(connection) => return Ok(connection.watched(url, address, *encrypted, password)),
                    Err(error) => {
                        let is_unreachable = error.class() == Class::Unavailable;
                        keep_most_telling(&mut failure, error.at(address));
                        if is_unreachable {
                            break;
                        }
                    }
                }
            }
        }
        Err(failure.unwrap_or_else(|| Error::invalid("the PostgreSQL URL names no host")))
    }

    /// Lets the connection outlast a silence for as long as a second one finds its backend at work.
    fn watched(mut self, url: &Url, address: &Address, encrypted: bool, password: Option<&str>) -> Self {
        let connect_timeout = url.connect_timeout;
        let url = url.clone();
        let address = address.clone();
        let password = password.map(str::to_owned);
        let ask: Ask = Arc::new(move |sql| {
            let rows = Self::attempt(&url, &address, encrypted, password.as_deref(), Mode::Sql)?.query(sql)?;
            Ok(rows.first().map(|row| row.text(0).to_owned()))
        });
        let backend = Backend { pid: self.backend_pid, connected: Instant::now(), ask };
        self.silence = Silence::watching(backend, connect_timeout);
        self
    }

    pub fn waiting_for(&self) -> WaitingFor {
        Arc::clone(&self.silence.waiting_for)
    }

    fn attempt(url: &Url, address: &Address, encrypted: bool, password: Option<&str>, mode: Mode) -> Result<Self> {
        let mut connection = Self {
            link: Arc::new(Link::open(url, address, encrypted)?),
            inbox: Vec::new(),
            taken: 0,
            scratch: vec![0; 256 << 10].into(),
            silence: Silence::new(url.connect_timeout),
            backend_pid: 0,
            major_version: 0,
            server_encoding: String::new(),
            is_standby: false,
        };
        let options = url.startup_options(&SETTINGS);
        let parameters = [
            ("user", url.user.as_str()),
            ("database", &url.database),
            ("application_name", &url.application_name),
            ("client_encoding", "UTF8"),
            ("options", &options),
            ("replication", if mode == Mode::Replication { "database" } else { "false" }),
        ];
        connection.send(|out| frontend::startup_message(parameters, out))?;
        connection.authenticate(url, password)?;
        connection.finish(&mut |_| Ok(()))?;
        if connection.major_version < 14 {
            let cause = "the server is older than PostgreSQL 14";
            return Err(Error::new(Class::FailedPrecondition, Reason::PostgresTooOld, cause));
        }
        if connection.is_standby {
            return Err(unavailable("the server is a standby").remedy("Name the primary in the URL"));
        }
        // A server that does not know a setting would refuse the login for it.
        connection.query(match connection.major_version {
            ..17 => "SET idle_session_timeout = 0",
            _ => "SET idle_session_timeout = 0; SET transaction_timeout = 0",
        })?;
        if connection.server_encoding == "SQL_ASCII" {
            // The server would otherwise refuse to send what is not UTF-8.
            connection.query("SET client_encoding = 'SQL_ASCII'")?;
        }
        Ok(connection)
    }

    fn authenticate(&mut self, url: &Url, password: Option<&str>) -> Result<()> {
        let failed = |cause: &str| Error::new(Class::FailedPrecondition, Reason::PostgresLoginFailed, cause);
        let password = || {
            let missing = || failed("the server wants a password").remedy("Give the source a password secret");
            password.map(str::as_bytes).ok_or_else(missing)
        };
        let end_point = self.link.end_point().filter(|_| url.channel_binding != ChannelBinding::Disable);
        let mut scram = None;
        let mut is_bound = false;
        loop {
            let (kind, content) = self.next().map_err(|error| self.bare_error().unwrap_or(error))?;
            let content = self.inbox[content].to_vec();
            let mut content = Cursor::over(&content);
            let request = match kind {
                backend::AUTHENTICATION => content.u32()?,
                backend::ERROR_RESPONSE => return Err(server_error(content)),
                _ => return Err(malformed("something other than a login request")),
            };
            let offers_binding = content.rest().split(|byte| *byte == 0).any(|name| name == b"SCRAM-SHA-256-PLUS");
            is_bound |= request == login::SASL && offers_binding && end_point.is_some();
            if url.channel_binding == ChannelBinding::Require && !is_bound {
                return Err(failed("the server does not offer the channel binding that the URL requires"));
            }
            match (request, &mut scram) {
                (login::OK, None) => return Ok(()),
                (login::CLEARTEXT_PASSWORD, None) => {
                    password().and_then(|secret| self.send(|out| frontend::password_message(secret, out)))?
                }
                (login::MD5_PASSWORD, None) => {
                    let hash = md5_hash(url.user.as_bytes(), password()?, content.u32()?.to_be_bytes());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (login::SASL, None) => {
                    let (mechanism, binding) = match end_point.clone() {
                        Some(hash) if is_bound => {
                            (sasl::SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                        }
                        Some(_) => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                        None => (sasl::SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
                    };
                    let exchange = scram.insert(sasl::ScramSha256::new(password()?, binding));
                    self.send(|out| frontend::sasl_initial_response(mechanism, exchange.message(), out))?;
                }
                (login::SASL_CONTINUE, Some(exchange)) => {
                    exchange.update(content.rest()).map_err(|error| scram_failed(&error))?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out))?;
                }
                (login::SASL_FINAL, Some(exchange)) => {
                    exchange.finish(content.rest()).map_err(|error| scram_failed(&error))?;
                    scram = None;
                }
                _ => {
                    return Err(failed("the server asks for a way of logging in that is not supported")
                        .remedy("Use scram-sha-256 or cert in pg_hba.conf"));
                }
            }
        }
    }

    /// A server that cannot fork says so with no length or fields, as in version 2 of the protocol.
    fn bare_error(&self) -> Option<Error> {
        let text = self.inbox.strip_prefix(b"E").filter(|text| self.taken == 0 && text.first() > Some(&0))?;
        Some(unavailable(String::from_utf8_lossy(text).trim_end_matches(['\0', '\n'])))
    }

    fn send(&self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|error| Error::invalid(format!("cannot be sent to PostgreSQL: {error}")))?;
        self.link.send(&message)
    }

    fn next(&mut self) -> Result<(u8, Range<usize>)> {
        loop {
            if let Some((kind, content)) = frame(&self.inbox, self.taken)? {
                self.taken = content.end;
                return Ok((kind, content));
            }
            self.inbox.drain(..std::mem::take(&mut self.taken));
            while self.receive(Duration::from_millis(250))? == 0 {}
        }
    }

    /// Reads until the server is ready for a query, or has begun to stream.
    fn finish(&mut self, on_row: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        loop {
            let (kind, content) = match self.next() {
                Ok(message) => message,
                // A fatal error says more than the closed connection that follows it.
                Err(error) => return outcome.and(Err(error)),
            };
            let mut content = Cursor::new(&self.inbox, content);
            match kind {
                backend::DATA_ROW | backend::COPY_DATA => on_row(content.rest())?,
                backend::ERROR_RESPONSE => outcome = outcome.and(Err(server_error(content))),
                backend::PARAMETER_STATUS => match (content.string()?, String::from_utf8_lossy(content.string()?)) {
                    (b"server_encoding", name) => self.server_encoding = name.into_owned(),
                    (b"in_hot_standby", value) => self.is_standby = value == "on",
                    (b"server_version", version) => {
                        let major = version.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
                        self.major_version = major.parse().unwrap_or_default();
                    }
                    _ => {}
                },
                backend::BACKEND_KEY_DATA => self.backend_pid = content.u32()?,
                backend::READY_FOR_QUERY | backend::COPY_BOTH_RESPONSE => return outcome,
                _ => {}
            }
        }
    }

    /// Gives `on_row` the content of each DataRow or CopyData message. If that fails, the connection is of no further use.
    pub fn each_row(&mut self, sql: &str, on_row: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.send(|out| frontend::query(sql, out))?;
        self.finish(on_row)
    }

    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.each_row(sql, &mut |message| {
            let mut content = Cursor::over(message);
            let values = (0..content.u16()?).map(|_| match content.u32()? {
                u32::MAX => Ok(None),
                length => Ok(Some(String::from_utf8_lossy(&message[content.skip(length as usize)?]).into_owned())),
            });
            rows.push(Row(values.collect::<Result<_>>()?));
            Ok(())
        })?;
        Ok(rows)
    }

    pub fn row(&mut self, sql: &str) -> Result<Row> {
        self.query(sql)?.pop().ok_or_else(|| malformed("no row where one was due"))
    }

    /// Waits up to `wait` for more, and returns how much came. Fails when the server has been silent for too long.
    pub fn receive(&mut self, wait: Duration) -> Result<usize> {
        let count = self.link.receive(wait, &mut self.scratch, &mut self.inbox)?;
        match count {
            0 => self.silence.extend(wait)?,
            _ => self.silence.end(),
        }
        Ok(count)
    }

    /// What has arrived and has not been dealt with.
    pub fn inbox(&mut self) -> &mut Vec<u8> {
        self.inbox.drain(..std::mem::take(&mut self.taken));
        &mut self.inbox
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.link.send(b"X\0\0\0\x04");
        self.link.shut_down();
    }
}

/// Leaves the detail out, because it can quote a row.
pub fn server_error(content: Cursor<'_>) -> Error {
    let field = |name| {
        let mut fields = content.rest().split(|byte| *byte == 0);
        String::from_utf8_lossy(fields.find_map(|field| field.strip_prefix(&[name])).unwrap_or_default())
    };
    let sqlstate = field(b'C');
    let message = field(b'M');
    from_server(&sqlstate, &message)
}
