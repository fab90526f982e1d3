//! Connection URLs, with the meaning that libpq gives them.

use std::{path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

/// Settings that make a value's text exact and the same on every server, and keep a server's own time limits from
/// ending a long copy.
pub const PINNED_SETTINGS: [(&str, &str); 12] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO,YMD"),
    ("IntervalStyle", "iso_8601"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("lc_monetary", "C"),
    ("standard_conforming_strings", "on"),
    ("array_nulls", "on"),
    ("xmloption", "content"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("default_transaction_isolation", "read committed"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name, an IP address, or the directory of a Unix socket.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn is_unix(&self) -> bool {
        self.host.starts_with('/')
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "PostgreSQL at {} port {}", self.host, self.port)
    }
}

/// Not `Debug`, since it may hold a password.
#[derive(Clone)]
pub struct Url {
    /// Tried in order.
    pub addresses: Vec<Address>,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub ssl_mode: SslMode,
    /// A file, or `system`.
    pub ssl_root_cert: Option<PathBuf>,
    pub ssl_crl: Option<PathBuf>,
    pub ssl_cert: Option<PathBuf>,
    pub ssl_key: Option<PathBuf>,
    pub channel_binding: ChannelBinding,
    pub connect_timeout: Duration,
    pub application_name: String,
    pub options: String,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        let rest = match text.trim().split_once("://") {
            Some((scheme, rest)) if matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql") => rest,
            _ => return Err(invalid("does not start with postgres://")),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains('@') || (query.contains('@') && !rest.contains(['@', '/'])) {
            // The tail of a password, which no later message may quote.
            return Err(invalid("has a '/', '?' or '@' that is not percent-encoded"));
        }
        let (credentials, places) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').map_or((credentials, None), |(u, p)| (u, Some(p)));
        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for place in places.split(',') {
            let (host, port) = match place.strip_prefix('[').and_then(|place| place.split_once(']')) {
                Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
                None => place.split_once(':').unwrap_or((place, "")),
            };
            hosts.push(decode(host)?);
            ports.push(port.to_owned());
        }
        let mut url = Self {
            addresses: Vec::new(),
            user: decode(user)?,
            password: password.map(decode).transpose()?,
            database: decode(database)?,
            ssl_mode: SslMode::Prefer,
            ssl_root_cert: None,
            ssl_crl: None,
            ssl_cert: None,
            ssl_key: None,
            channel_binding: ChannelBinding::Prefer,
            connect_timeout: Duration::from_secs(20),
            application_name: "tailrace".to_owned(),
            options: String::new(),
        };
        let mut ssl_mode = None;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| invalid("has a parameter without a value"))?;
            let value = decode(value)?;
            match decode(key)?.to_ascii_lowercase().as_str() {
                "host" => hosts = value.split(',').map(str::to_owned).collect(),
                "port" => ports = value.split(',').map(str::to_owned).collect(),
                "sslmode" => ssl_mode = Some(parse_ssl_mode(&value)?),
                key => url.set(key, value)?,
            }
        }
        url.ssl_mode = match (url.trusts_system_roots(), ssl_mode) {
            (true, None | Some(SslMode::VerifyFull)) => SslMode::VerifyFull,
            (true, _) => return Err(invalid("has sslrootcert=system, which needs sslmode=verify-full")),
            (false, mode) => mode.unwrap_or(SslMode::Prefer),
        };
        url.addresses = addresses(hosts, &ports)?;
        if url.user.is_empty() {
            url.user = std::env::var("USER").map_err(|_| invalid("names no user"))?;
        }
        if url.database.is_empty() {
            url.database.clone_from(&url.user);
        }
        Ok(url)
    }

    fn set(&mut self, key: &str, value: String) -> Result<()> {
        match key {
            "user" => self.user = value,
            "password" => self.password = Some(value),
            "dbname" => self.database = value,
            "sslrootcert" => self.ssl_root_cert = Some(value.into()),
            "sslcrl" => self.ssl_crl = Some(value.into()),
            "sslcert" => self.ssl_cert = Some(value.into()),
            "sslkey" => self.ssl_key = Some(value.into()),
            "application_name" => self.application_name = value,
            "options" => self.options = value,
            "channel_binding" => {
                self.channel_binding = match value.to_ascii_lowercase().as_str() {
                    "disable" => ChannelBinding::Disable,
                    "prefer" => ChannelBinding::Prefer,
                    "require" => ChannelBinding::Require,
                    _ => return Err(invalid("has a channel_binding other than disable, prefer or require")),
                }
            }
            "connect_timeout" => match value.parse() {
                Ok(seconds @ 1..=3600) => self.connect_timeout = Duration::from_secs(seconds),
                _ => return Err(invalid("has a connect_timeout that is not 1 to 3600 seconds")),
            },
            // A standby is always passed over.
            "target_session_attrs" if matches!(value.as_str(), "any" | "primary" | "read-write") => {}
            _ => {
                return Err(invalid(&format!("has the unsupported parameter {key:?}")).remedy(
                    "Use only host, port, user, dbname, sslmode, sslrootcert, sslcrl, sslcert, sslkey, \
                     channel_binding, connect_timeout, application_name and options",
                ));
            }
        }
        Ok(())
    }

    pub fn trusts_system_roots(&self) -> bool {
        self.ssl_root_cert.as_ref().is_some_and(|path| path.as_os_str() == "system")
    }

    /// Whether to use TLS, for each try at an address.
    pub fn attempts(&self, address: &Address) -> &'static [bool] {
        match self.ssl_mode {
            _ if address.is_unix() => &[false],
            SslMode::Disable => &[false],
            SslMode::Allow => &[false, true],
            SslMode::Prefer => &[true, false],
            _ => &[true],
        }
    }

    /// The `options` of a start-up message: the user's own, then ours, which therefore win.
    pub fn startup_options(&self, more: &[(&str, &str)]) -> String {
        let settings = PINNED_SETTINGS.iter().chain(more);
        let pinned: String =
            settings.map(|(name, value)| format!(" -c {name}={}", value.replace(' ', "\\ "))).collect();
        format!("{}{pinned}", self.options)
    }
}

fn addresses(hosts: Vec<String>, ports: &[String]) -> Result<Vec<Address>> {
    if ports.len() != 1 && ports.len() != hosts.len() {
        return Err(invalid("has a different number of hosts and ports"));
    }
    let address = |(host, port): (String, &String)| {
        let port = if port.is_empty() { Some(5432) } else { port.parse().ok().filter(|port| *port != 0) };
        let port = port.ok_or_else(|| invalid("has a port that is not a number from 1 to 65535"))?;
        Ok(Address { host: if host.is_empty() { "localhost".to_owned() } else { host }, port })
    };
    hosts.into_iter().zip(ports.iter().cycle()).map(address).collect()
}

fn parse_ssl_mode(value: &str) -> Result<SslMode> {
    Ok(match value.to_ascii_lowercase().as_str() {
        "disable" => SslMode::Disable,
        "allow" => SslMode::Allow,
        "prefer" => SslMode::Prefer,
        "require" => SslMode::Require,
        "verify-ca" => SslMode::VerifyCa,
        "verify-full" => SslMode::VerifyFull,
        _ => {
            return Err(invalid("has an sslmode other than disable, allow, prefer, require, verify-ca or verify-full"));
        }
    })
}

fn decode(text: &str) -> Result<String> {
    // The decoder would take a stray '%' as itself, where libpq refuses it.
    if !text.split('%').skip(1).all(|escape| escape.get(..2).is_some_and(|digits| hex::decode(digits).is_ok())) {
        return Err(invalid("has a '%' without two hexadecimal digits"));
    }
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err(invalid("encodes invalid text")),
    }
}

/// Never quotes the URL, which may hold a password.
fn invalid(fault: &str) -> Error {
    Error::invalid(format!("the PostgreSQL URL {fault}")).remedy("Write it as postgres://user@host:5432/database")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_means_what_it_does_to_libpq() {
        let url = Url::parse(" postgresql://a%40b@[::1]:7,db2/my%20db?sslrootcert=system\n").unwrap();
        let places: Vec<_> = url.addresses.iter().map(|address| (address.host.as_str(), address.port)).collect();
        assert_eq!(places, [("::1", 7), ("db2", 5432)]);
        assert_eq!((&*url.user, &*url.database, url.ssl_mode), ("a@b", "my db", SslMode::VerifyFull));

        let url = Url::parse("postgres://me@ignored?host=/run/postgresql&port=6&sslmode=require").unwrap();
        assert_eq!(url.addresses, [Address { host: "/run/postgresql".into(), port: 6 }]);
        assert_eq!((&*url.database, url.attempts(&url.addresses[0])), ("me", &[false][..]));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "mysql://u:hunter2@h/d",
            "postgres://u:hunter2/x@h/d",
            "postgres://u:x?hunter2=y@h/d",
            "postgres://u:hunter2@h:0/d",
            "postgres://u:hunter2%@h/d",
            "postgres://u:hunter2@h/d?hostaddr=127.0.0.2",
            "postgres://u:hunter2@h/d?sslrootcert=system&sslmode=require",
        ] {
            assert!(!Url::parse(url).err().unwrap().to_string().contains("hunter2"), "{url}");
        }
    }
}
