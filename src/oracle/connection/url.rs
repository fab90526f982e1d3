//! Where a database is, in the Easy Connect form that SQL*Plus takes.

use std::{fmt, net::Ipv6Addr, time::Duration};

use crate::error::{Error, Result};

const DEFAULT_PORT: u16 = 1521;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TIMEOUT_SECONDS: u64 = 86_400;

/// `user@[tcps:]//host[:port]/service[?wallet_location=DIR&timeout=SECONDS]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    pub user: String,
    pub is_tls: bool,
    pub host: String,
    pub port: u16,
    pub service: String,
    /// A directory with `ewallet.pem`.
    pub wallet_location: Option<String>,
    /// How long the database may stay silent.
    pub timeout: Duration,
}

impl Url {
    /// No error repeats the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let (user, place) = text.trim().rsplit_once('@').ok_or_else(|| malformed("it names no user"))?;
        if user.contains(['/', ':']) {
            return Err(Error::invalid("the Oracle address holds a password, or something other than a user before @")
                .remedy("Write USER@//HOST:PORT/SERVICE, and keep the password in a secret on the server"));
        }
        if !is_name(user, "_$#") {
            return Err(malformed("its user is not a plain name"));
        }
        let (place, options) = place.split_once('?').unwrap_or((place, ""));
        let (protocol, place) = place.split_once("//").unwrap_or(("", place));
        let is_tls = match protocol.to_ascii_lowercase().as_str() {
            "" | "tcp:" => false,
            "tcps:" => true,
            _ => return Err(malformed("its protocol is neither tcp nor tcps")),
        };
        let (address, service) = place.split_once('/').ok_or_else(|| malformed("it names no service"))?;
        if !is_name(service, "_.-+$#") {
            return Err(malformed("its service is not a plain name"));
        }
        let (host, port) = host_and_port(address)?;
        let mut url = Self {
            user: user.to_owned(),
            is_tls,
            host: host.to_owned(),
            port,
            service: service.to_owned(),
            wallet_location: None,
            timeout: DEFAULT_TIMEOUT,
        };
        for option in options.split('&').filter(|option| !option.is_empty()) {
            url.set_option(option)?;
        }
        Ok(url)
    }

    fn set_option(&mut self, option: &str) -> Result<()> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim();
        match name.trim().to_ascii_lowercase().as_str() {
            "wallet_location" if self.is_tls => self.wallet_location = Some(value.trim_matches('"').to_owned()),
            "wallet_location" => return Err(malformed("it has a wallet, and does not ask for TLS with tcps://")),
            "timeout" => {
                let seconds = value.parse().ok().filter(|seconds| (1..=MAX_TIMEOUT_SECONDS).contains(seconds));
                let out_of_range = || malformed(&format!("its timeout is not from 1 to {MAX_TIMEOUT_SECONDS} seconds"));
                self.timeout = Duration::from_secs(seconds.ok_or_else(out_of_range)?);
            }
            _ => return Err(malformed("it has an option other than wallet_location and timeout")),
        }
        Ok(())
    }

    /// The driver's own Easy Connect parser refuses services such as `+ASM`.
    pub fn descriptor(&self) -> String {
        let Self { host, port, service, .. } = self;
        let protocol = if self.is_tls { "tcps" } else { "tcp" };
        let address = format!("(ADDRESS=(PROTOCOL={protocol})(HOST={host})(PORT={port}))");
        format!("(DESCRIPTION={address}(CONNECT_DATA=(SERVICE_NAME={service})))")
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, service, .. } = self;
        match host.contains(':') {
            true => write!(formatter, "[{host}]:{port}/{service}"),
            false => write!(formatter, "{host}:{port}/{service}"),
        }
    }
}

fn host_and_port(address: &str) -> Result<(&str, u16)> {
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok().filter(|port| *port > 0)),
        _ => (address, Some(DEFAULT_PORT)),
    };
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(host) => host.parse::<Ipv6Addr>().is_ok().then_some(host),
        None => is_name(host, "_.-").then_some(host),
    };
    let host = host.ok_or_else(|| malformed("its host is not one name or address"))?;
    Ok((host, port.ok_or_else(|| malformed("its port is not from 1 to 65535"))?))
}

fn is_name(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || punctuation.contains(letter))
}

fn malformed(why: &str) -> Error {
    Error::invalid(format!("the Oracle address is not valid: {why}"))
        .remedy("Write USER@//HOST:PORT/SERVICE, or for TLS USER@tcps://HOST:PORT/SERVICE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_mean_the_same() {
        let plain = Url::parse("c##cdc@//db.test:1521/shop-1.test").unwrap();
        for text in ["c##cdc@db.test/shop-1.test", " c##cdc@TCP://db.test/shop-1.test?timeout=60\r\n"] {
            assert_eq!(Url::parse(text).unwrap(), plain, "{text}");
        }
        let tls = Url::parse("asm@tcps://[::1]:2484/+ASM?wallet_location=/etc/wallet&TIMEOUT=5").unwrap();
        assert_eq!(tls.wallet_location.as_deref(), Some("/etc/wallet"));
        assert_eq!(tls.to_string(), "[::1]:2484/+ASM");
        assert_eq!(tls.timeout, Duration::from_secs(5));
        let descriptor =
            "(DESCRIPTION=(ADDRESS=(PROTOCOL=tcps)(HOST=::1)(PORT=2484))(CONNECT_DATA=(SERVICE_NAME=+ASM)))";
        assert_eq!(tls.descriptor(), descriptor);
    }

    #[test]
    fn a_bad_address_is_refused_without_being_repeated() {
        for (text, cause) in [
            ("cdc/hunter2@//db/shop", "password"),
            ("cdc/hunter2@x@//db/shop", "password"),
            ("oracle://cdc:hunter2@db/shop", "password"),
            ("//db/shop", "no user"),
            ("cdc@shop", "no service"),
            ("cdc@db:1521:SID", "no service"),
            ("cdc@//db:0/shop", "port"),
            ("cdc@//a,b/shop", "host"),
            ("cdc@//db)(HOST=other/shop", "host"),
            ("cdc@//db/shop)(SID=x", "service"),
            ("cdc@//db/shop?password=hunter2", "option"),
            ("cdc@//db/shop?wallet_location=/w", "tcps"),
            ("cdc@//db/shop?timeout=0", "timeout"),
        ] {
            let error = Url::parse(text).unwrap_err();
            assert!(error.cause().contains(cause), "{text}: {error}");
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
