//! An asynchronous SQL client, for writing to PostgreSQL.

use std::{io, time::Duration};

use tokio_postgres::{Client, Config, config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    tls,
    url::{Address, ChannelBinding, Url},
};
use crate::error::{Class, Error, Reason, Result};

/// Connects as libpq would, with the settings under which the text in LCRs reads back as the same values.
///
/// `password` is used unless the URL has one. An error of `Class::Unavailable` may go away by itself.
pub async fn connect(url: &str, password: Option<&str>) -> Result<Client> {
    let url = Url::parse(url)?;
    let tls = MakeRustlsConnect::new(tls::client_config(&url)?);
    let mut failure: Option<Error> = None;
    for address in &url.addresses {
        for encrypted in url.attempts(address) {
            let config = configure(&url, address, *encrypted, password);
            let error = match tokio::time::timeout(url.connect_timeout, config.connect(tls.clone())).await {
                Ok(Ok((client, connection))) => {
                    // Its errors reach the client's next call.
                    tokio::spawn(connection);
                    return Ok(client);
                }
                Ok(Err(error)) => describe(&error),
                Err(_) => super::failure::unavailable("no answer in time"),
            };
            super::failure::keep_most_telling(&mut failure, error.at(address));
        }
    }
    Err(failure.unwrap_or_else(|| Error::invalid("the PostgreSQL URL names no host")))
}

fn configure(url: &Url, address: &Address, encrypted: bool, password: Option<&str>) -> Config {
    let mut config = Config::new();
    config
        .host(&address.host)
        .port(address.port)
        .user(&url.user)
        .dbname(&url.database)
        .application_name(&url.application_name)
        .options(url.startup_options(&[]))
        // The system's own interval and count would take eleven minutes to give up on a server that has vanished.
        .keepalives_idle(Duration::from_secs(30))
        .keepalives_interval(Duration::from_secs(10))
        .keepalives_retries(6)
        .ssl_mode(if encrypted { config::SslMode::Require } else { config::SslMode::Disable })
        .channel_binding(match url.channel_binding {
            ChannelBinding::Disable => config::ChannelBinding::Disable,
            ChannelBinding::Prefer => config::ChannelBinding::Prefer,
            ChannelBinding::Require => config::ChannelBinding::Require,
        });
    if url.addresses.len() > 1 {
        config.target_session_attrs(config::TargetSessionAttrs::ReadWrite);
    }
    // Without any, the driver gives up with an error that cannot be told from one of TLS.
    config.password(url.password.as_deref().or(password).unwrap_or_default());
    config
}

fn describe(error: &tokio_postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        return super::failure::from_server(refusal.code().code(), refusal.message());
    }
    let source = std::error::Error::source(error);
    let cause = source.map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
    match source.and_then(|source| source.downcast_ref::<io::Error>()) {
        Some(io) if matches!(io.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Other) => {
            super::failure::scram_failed(io)
        }
        // rustls reports its refusals as invalid data.
        Some(io) if io.kind() != io::ErrorKind::InvalidData => super::failure::unavailable(cause),
        None if error.is_closed() => super::failure::unavailable(cause),
        _ => Error::new(Class::FailedPrecondition, Reason::PostgresConnectionRefused, cause)
            .remedy("Check the password, and the URL's sslmode and sslrootcert"),
    }
}
