//! TLS and mutual TLS.

use std::{fs, net::TcpStream, path::Path};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{say, words};
use crate::support::{Server, run, tailrace, tool, wait_until};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes `NAME.pem`.
    fn new(dir: &Path, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(dir.join(format!("{name}.pem")), issuer.pem()).unwrap();
        Self(issuer)
    }

    /// Writes `FILE.pem` and `FILE.key`.
    fn issue(&self, dir: &Path, file: &str, common_name: &str, alternative_name: &str) {
        let (mut params, key) =
            (CertificateParams::new([alternative_name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, common_name);
        fs::write(dir.join(format!("{file}.pem")), params.signed_by(&key, &self.0).unwrap().pem()).unwrap();
        fs::write(dir.join(format!("{file}.key")), key.serialize_pem()).unwrap();
    }
}

#[test]
fn certificates_are_replaced_without_a_restart() {
    let dir = TempDir::new().unwrap();
    let (old, new) = (Authority::new(dir.path(), "old"), Authority::new(dir.path(), "new"));
    old.issue(dir.path(), "server", "server", "127.0.0.1");
    let server = Server::start_in(dir, &words("--tls-cert server.pem --tls-key server.key"), &[]);
    let trusting = |authority: &str| server.try_cli(&["server", "show", "--ca-cert", authority]);
    let _silent = TcpStream::connect(server.address()).unwrap();
    trusting("old.pem").succeeded();
    trusting("new.pem").failed_with("certificate");
    server.try_cli(&["server", "show", "--endpoint", server.address()]).failed_with("TLS");

    fs::write(server.dir().join("server.key"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    wait_until("a warning", || server.log().contains("keeping the TLS certificates"));
    trusting("old.pem").succeeded();
    let mismatched = "serve --data other --validate-only --tls-cert server.pem --tls-key server.key";
    run(tailrace().args(words(mismatched)).current_dir(server.dir())).failed_with("the key is that of");

    new.issue(server.dir(), "server", "server", "127.0.0.1");
    wait_until("the new certificate", || trusting("new.pem").status.success());
    trusting("old.pem").failed_with("certificate");
}

#[test]
fn a_client_certificate_gives_the_role_of_its_name() {
    let dir = TempDir::new().unwrap();
    let (ours, foreign) = (Authority::new(dir.path(), "ca"), Authority::new(dir.path(), "foreign"));
    ours.issue(dir.path(), "server", "server", "127.0.0.1");
    ours.issue(dir.path(), "admin", "someone", "ops.test");
    ours.issue(dir.path(), "monitor", "Grafana", "other.test");
    ours.issue(dir.path(), "unknown", "someone", "other.test");
    foreign.issue(dir.path(), "outsider", "someone", "ops.test");
    let config = "tls_cert = 'server.pem'\ntls_key = 'server.key'\nclient_ca = 'ca.pem'
        credentials.ops = { role = 'admin', certificate_name = 'ops.test' }
        credentials.grafana = { role = 'monitor', certificate_name = 'Grafana' }";
    fs::write(dir.path().join("tailrace.toml"), config).unwrap();
    let server = Server::start_in(dir, &words("--config tailrace.toml"), &[]);
    let presenting = |who: &str, command: &str| {
        server.try_cli(&words(&format!(
            "server {command} --ca-cert ca.pem --client-cert {who}.pem --client-key {who}.key"
        )))
    };
    presenting("admin", "restrict").succeeded();
    presenting("monitor", "show").succeeded();
    presenting("monitor", "restrict").failed_with("the admin role");
    presenting("unknown", "show").failed_with("no credential names");
    presenting("outsider", "show").failed_with("cannot reach");
    server.try_cli(&words("server show --ca-cert ca.pem")).failed_with("needs a credential");
    say(&server, "health --ca-cert ca.pem");
    let flags = words("-cacert ca.pem -cert admin.pem -key admin.key");
    let method = "tailrace.v1.CaptureService/GetServerInfo";
    let info = run(tool("grpcurl").args(flags).args([server.address(), method]).current_dir(server.dir()));
    assert_eq!(info.succeeded().json()["server"]["restricted"], true);

    fs::copy(server.dir().join("foreign.pem"), server.dir().join("ca.pem.new")).unwrap();
    fs::copy(server.dir().join("ca.pem"), server.dir().join("trust.pem")).unwrap();
    fs::rename(server.dir().join("ca.pem.new"), server.dir().join("ca.pem")).unwrap();
    let outsider = "server show --ca-cert trust.pem --client-cert outsider.pem --client-key outsider.key";
    wait_until("the new client authority", || server.try_cli(&words(outsider)).status.success());
}
