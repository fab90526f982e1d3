//! What an administrator may point the server at: log paths, database hosts and secrets.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Component, Path, PathBuf},
};

use super::Hidden;
use crate::{
    error::{Class, Error, Reason, Result},
    pipeline::AccessPolicy,
};

#[derive(Clone, Debug)]
pub struct Secret {
    pub hosts: Vec<String>,
    pub value: Hidden,
}

#[derive(Default)]
pub struct Reach {
    /// The server listens beyond loopback, so an empty list allows nothing instead of everything.
    pub exposed: bool,
    /// Absolute.
    pub log_roots: Vec<PathBuf>,
    /// Names, addresses and socket directories; `*.example.com` stands for any name below that domain.
    pub allowed_hosts: Vec<String>,
    pub secrets: BTreeMap<String, Secret>,
}

impl AccessPolicy for Reach {
    fn check_path(&self, path: &Path) -> Result<()> {
        // Roots are resolved each time, because one may be mounted after the server has started.
        let is_inside =
            |real: PathBuf| self.log_roots.iter().filter_map(|root| resolve(root)).any(|root| real.starts_with(root));
        if (self.log_roots.is_empty() && !self.exposed) || resolve(path).is_some_and(is_inside) {
            return Ok(());
        }
        Err(Error::new(Class::PermissionDenied, Reason::PathNotAllowed, format!("{path:?} is not under a log root"))
            .remedy("Use a path that is, symbolic links followed, or start the server with another --log-root"))
    }

    fn check_host(&self, host: &str) -> Result<()> {
        let allows = |allowed: &String| match allowed.strip_prefix("*.") {
            Some(domain) => is_below(&normal(host), &normal(domain)),
            None => normal(allowed) == normal(host),
        };
        if (self.allowed_hosts.is_empty() && !self.exposed) || self.allowed_hosts.iter().any(allows) {
            return Ok(());
        }
        Err(Error::new(Class::PermissionDenied, Reason::HostNotAllowed, format!("{host:?} is not an allowed host"))
            .remedy("Start the server with --allow-host for it"))
    }

    fn password(&self, name: &str, hosts: &[String]) -> Result<String> {
        // The name is left out of this error, in case a password was given in its place.
        let secret = self.secrets.get(name).ok_or_else(|| {
            Error::new(Class::NotFound, Reason::SecretNotFound, "the server has no secret of that name")
                .remedy("Declare it as [secrets.NAME] in the server's config file, and restart the server")
        })?;
        let is_bound = |host: &String| secret.hosts.iter().any(|bound| normal(bound) == normal(host));
        if hosts.is_empty() || !hosts.iter().all(is_bound) {
            let cause = format!("secret {name:?} is not for {:?}", hosts.join(", "));
            return Err(Error::new(Class::PermissionDenied, Reason::SecretNotForHost, cause)
                .remedy("Write the host in the URL as the secret's `host` does, or add it there"));
        }
        secret.value.read().map_err(|error| error.at(format_args!("secret {name:?}")))
    }
}

/// Where a path leads, though its end may not exist yet. `None` if that cannot be known: at a link to nowhere, or at a
/// `..` below what exists.
fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let is_plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
    Some(existing.canonicalize().ok().filter(|_| is_plain)?.join(rest))
}

/// Names are never looked up, since DNS could answer differently when the connection is made.
fn normal(host: &str) -> String {
    let host = host.trim();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_string(),
        Err(_) if host.starts_with('/') => host.trim_end_matches('/').to_owned(),
        Err(_) => host.to_ascii_lowercase(),
    }
}

fn is_below(host: &str, domain: &str) -> bool {
    let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_name && host.strip_suffix(domain).is_some_and(|rest| rest.len() > 1 && rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn empty_lists_allow_everything_on_loopback_and_nothing_beyond() {
        for exposed in [false, true] {
            let reach = Reach { exposed, ..Reach::default() };
            assert_eq!(reach.check_path(Path::new("/logs")).is_err(), exposed);
            assert_eq!(reach.check_host("localhost").is_err(), exposed);
        }
    }

    #[test]
    fn a_path_counts_by_where_it_leads() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        for name in ["logs/arch", "logs-other", "outside"] {
            fs::create_dir_all(at(name)).unwrap();
        }
        for (target, link) in [("outside", "logs/out"), ("outside/missing", "logs/broken"), ("logs", "alias")] {
            symlink(at(target), at(link)).unwrap();
        }
        let reach = Reach { log_roots: vec![at("alias")], ..Reach::default() };
        for path in ["logs", "logs/arch/", "logs/not/yet", "alias/arch", "outside/../logs/./arch"] {
            assert!(reach.check_path(&at(path)).is_ok(), "{path}");
        }
        for path in ["", "logs-other", "logs/..", "logs/out/x", "logs/broken", "logs/broken/x", "logs/no/../../outside"]
        {
            assert_eq!(reach.check_path(&at(path)).unwrap_err().reason(), Reason::PathNotAllowed, "{path}");
        }
    }

    #[test]
    fn hosts_match_whole_names() {
        let allowed_hosts = ["DB.test", "*.corp.test", "::1", "/run/pg/"].map(String::from).to_vec();
        let reach = Reach { allowed_hosts, ..Reach::default() };
        for host in ["db.TEST", "a.b.corp.test", "[0::1]", "/run/pg"] {
            assert!(reach.check_host(host).is_ok(), "{host}");
        }
        for host in ["db.test.other", "xdb.test", "corp.test", "xcorp.test", "/tmp/a.corp.test", "/RUN/pg", ""] {
            assert!(reach.check_host(host).is_err(), "{host}");
        }
    }

    #[test]
    fn a_secret_goes_only_to_its_hosts() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff} pass word \r\n").unwrap();
        let secret = Secret { hosts: vec!["db.test".into()], value: Hidden::File(file.path().into()) };
        let reach = Reach { secrets: [("shop".to_owned(), secret)].into(), ..Reach::default() };
        assert_eq!(reach.password("shop", &["DB.test".into()]).unwrap(), " pass word ");
        for hosts in [vec![], vec!["other.test".into()], vec!["db.test".into(), "other.test".into()]] {
            assert_eq!(reach.password("shop", &hosts).unwrap_err().reason(), Reason::SecretNotForHost);
        }
    }
}
