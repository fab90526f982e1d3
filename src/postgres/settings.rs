//! A PostgreSQL source's settings.

use std::{io::Read, sync::Arc};

use super::{
    relation::Relation,
    server::{self, Password, Server},
    source::Postgres,
    stored::Stored,
};
use crate::{
    error::{Error, Result},
    pgclient::url::Url,
    pipeline::{AccessPolicy, Source, SourceSettings, SourceState, check_setting_length},
    proto::{Dialect, DictionarySnapshot, PostgresSource},
};

impl SourceSettings for PostgresSource {
    fn dialect(&self) -> Dialect {
        Dialect::Postgresql
    }

    fn normalize(&mut self, access: &Arc<dyn AccessPolicy>) -> Result<()> {
        check_setting_length("url", &self.url)?;
        check_setting_length("password_secret", &self.password_secret)?;
        self.url = self.url.trim().to_owned();
        let (_, password) = login(self, access)?;
        password().map(drop)
    }

    fn check_snapshot(&self, snapshot: Option<&DictionarySnapshot>) -> Result<()> {
        snapshot.map_or(Ok(()), |_| Err(Error::invalid("a PostgreSQL source takes no `dictionary`")))
    }

    fn create(
        &self,
        _: &mut dyn Read,
        access: &Arc<dyn AccessPolicy>,
        state: Arc<dyn SourceState>,
    ) -> Result<Arc<dyn Source>> {
        let (url, password) = login(self, access)?;
        let (server, mut connection) = Server::meet(url, password)?;
        let scn = server::log_end(&mut connection)?.saturating_sub(1);
        let stored = Stored::new(state);
        stored.initialize(&server.identity, scn, &Relation::load(&mut connection, "true")?.into_iter().collect())?;
        Ok(Arc::new(Postgres::new(server, stored)))
    }

    fn open(&self, access: &Arc<dyn AccessPolicy>, state: Arc<dyn SourceState>) -> Result<Arc<dyn Source>> {
        let (url, password) = login(self, access)?;
        let stored = Stored::new(state);
        let server = Server::new(url, password, stored.identity()?);
        server.follow(stored.followed_timeline()?);
        Ok(Arc::new(Postgres::new(server, stored)))
    }
}

/// Where to connect and with which password, if the policy allows every host of the URL.
fn login(settings: &PostgresSource, access: &Arc<dyn AccessPolicy>) -> Result<(Url, Password)> {
    let url = Url::parse(&settings.url)?;
    if url.password.is_some() {
        return Err(Error::invalid("the PostgreSQL URL holds a password")
            .remedy("Take it out, keep it in a secret on the server, and name that as the password secret"));
    }

    let hosts: Vec<_> = url.addresses.iter().map(|address| address.host.clone()).collect();
    hosts.iter().try_for_each(|host| access.check_host(host))?;
    let access = Arc::clone(access);
    let secret = settings.password_secret.clone();
    Ok((url, Arc::new(move || (!secret.is_empty()).then(|| access.password(&secret, &hosts)).transpose())))
}
