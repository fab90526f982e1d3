//! TLS, SCRAM, privileges, and what an ordinary user of the database cannot do.

use std::{
    fs,
    io::{self, Write},
    net::TcpListener,
    thread,
};

use base64::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SigningKey};
use x509_cert::{
    Certificate, Version,
    der::{Decode, Encode, asn1::BitString},
};

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, TABLE_T, lines},
};
use crate::support::{Server, run, tailrace};

pub fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

#[test]
fn tls_and_scram_check_what_the_url_asks_for() {
    let (mut cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    let (issuer, key) = (authority(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &issuer).unwrap();
    cluster.write_file("server.crt", &certificate.pem());
    cluster.write_file("server.key", &key.serialize_pem());
    cluster.write_file(
        "pg_hba.conf",
        "host all postgres 127.0.0.1/32 trust\nhostssl all cdc 127.0.0.1/32 scram-sha-256\n",
    );
    cluster.session().each(&[
        "ALTER SYSTEM SET ssl = on",
        "CREATE ROLE cdc LOGIN SUPERUSER PASSWORD 'hunter2'",
        TABLE_T,
    ]);
    cluster.restart();
    fs::write(dir.path().join("root.crt"), issuer.pem()).unwrap();
    fs::write(dir.path().join("other.crt"), authority().pem()).unwrap();
    let secret = |name, host, variable| format!("[secrets.{name}]\nhost = \"{host}\"\nenv = \"{variable}\"\n");
    let secrets = [
        secret("right", "127.0.0.1", "RIGHT"),
        secret("wrong", "127.0.0.1", "WRONG"),
        secret("named", "localhost", "RIGHT"),
    ];
    fs::write(dir.path().join("config.toml"), secrets.concat()).unwrap();
    let server = Server::start_in(dir, &["--config", "config.toml"], &[("RIGHT", "hunter2"), ("WRONG", "hunter3")]);
    let rig = Rig { db: cluster.session(), server, cluster };

    let url = |parameters: &str| format!("{}?{parameters}", rig.cluster.url_for("cdc", "postgres"));
    let create = |name, url: &str, secret| {
        rig.server.try_cli(&["capture", "create", name, "--postgres", url, "--password-secret", secret])
    };
    let verified = url("sslmode=verify-full&sslrootcert=root.crt&channel_binding=require");
    create("a", &verified, "wrong").failed_with("password authentication failed");
    create("a", &url("sslmode=disable"), "right").failed_with("pg_hba.conf");
    create("a", &url("sslmode=require&sslrootcert=other.crt"), "right").failed_with("TLS failed");
    create("a", &verified.replace("127.0.0.1", "localhost"), "named").failed_with("not valid for name");
    create("a", &url("password=hunter2"), "right").failed_with("holds a password");
    create("a", &url("sslmode=verify-ca&sslrootcert=root.crt").replace("127.0.0.1", "localhost"), "named").succeeded();
    create("b", &url("sslmode=allow"), "right").succeeded();

    rig.capture(&verified, &["--password-secret", "right"], PUBLIC);
    let changes = rig.changes_from(&["INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 500) g"]);
    assert_eq!((changes.len(), changes[499].as_str()), (500, "INSERT t id=500 v=<1000>"));
    assert!(!rig.server.log().contains("hunter"));
}

/// As `openssl x509 -req` made them before OpenSSL 3.2.
pub fn version_1_certificate(name: &str, key: &KeyPair, issuer: &CertifiedIssuer<'_, KeyPair>) -> String {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
    let mut certificate = Certificate::from_der(parameters.signed_by(key, issuer).unwrap().der()).unwrap();
    (certificate.tbs_certificate.version, certificate.tbs_certificate.extensions) = (Version::V1, None);
    let signature = issuer.key().sign(&certificate.tbs_certificate.to_der().unwrap()).unwrap();
    certificate.signature = BitString::from_bytes(&signature).unwrap();
    let text = BASE64_STANDARD.encode(certificate.to_der().unwrap());
    let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

#[test]
fn version_1_certificates_serve_on_both_sides_in_tls_1_2_and_1_3() {
    let (mut cluster, server, issuer) = (Cluster::start(), Server::start(), authority());
    // In TLS 1.2 the server takes a client's key only on its own curve.
    let client_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let server_key = KeyPair::generate().unwrap();
    cluster.write_file("server.crt", &version_1_certificate("db", &server_key, &issuer));
    cluster.write_file("server.key", &server_key.serialize_pem());
    cluster.write_file("root.crt", &issuer.pem());
    cluster.write_file("pg_hba.conf", "host all postgres 127.0.0.1/32 trust\nhostssl all cdc 127.0.0.1/32 cert\n");
    cluster.session().each(&[
        "ALTER SYSTEM SET ssl = on",
        "ALTER SYSTEM SET ssl_ca_file = 'root.crt'",
        "CREATE ROLE cdc LOGIN SUPERUSER",
    ]);
    fs::write(server.dir().join("cdc.crt"), version_1_certificate("cdc", &client_key, &issuer)).unwrap();
    fs::write(server.dir().join("cdc.key"), client_key.serialize_pem()).unwrap();
    fs::write(server.dir().join("other.key"), server_key.serialize_pem()).unwrap();
    let url = format!("{}?sslmode=require&sslcert=cdc.crt&sslkey=", cluster.url_for("cdc", "postgres"));
    let create = |name, key| server.try_cli(&["capture", "create", name, "--postgres", &format!("{url}{key}")]);
    for (name, version) in [("a", "TLSv1.2"), ("b", "TLSv1.3")] {
        cluster.sql(&format!("ALTER SYSTEM SET ssl_max_protocol_version = '{version}'"));
        cluster.restart();
        create(name, "other.key").failed_with("key that fits sslcert");
        create(name, "cdc.key").succeeded();
    }
}

#[test]
fn too_many_scram_iterations_are_named_with_their_remedy() {
    let (mut cluster, dir) = (Cluster::start(), tempfile::tempdir().unwrap());
    let key = BASE64_STANDARD.encode([0; 32]);
    cluster.sql(&format!("CREATE ROLE cdc LOGIN PASSWORD 'SCRAM-SHA-256$100001:c2FsdA==${key}:{key}'"));
    cluster.write_file("pg_hba.conf", "host all cdc 127.0.0.1/32 scram-sha-256\n");
    cluster.restart();
    fs::write(dir.path().join("config.toml"), "[secrets.db]\nhost = \"127.0.0.1\"\nenv = \"DB\"\n").unwrap();
    let server = Server::start_in(dir, &["--config", "config.toml"], &[("DB", "hunter2")]);
    let url = cluster.url_for("cdc", "postgres");
    let remedy = "scram_iterations at 100000 or less";
    server.try_cli(&["capture", "create", "c", "--postgres", &url, "--password-secret", "db"]).failed_with(remedy);
    run(server.command(&["apply", "c", "--to", &url]).env("PGPASSWORD", "hunter2")).failed_with(remedy);
}

#[test]
fn a_server_that_cannot_fork_is_unavailable_and_not_broken() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://cdc@{}/shop?sslmode=disable", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.write_all(b"Ecould not fork new process for connection: Cannot allocate memory\n\0");
            let _ = io::copy(&mut stream, &mut io::sink());
        }
    });
    Server::start().try_cli(&["capture", "create", "c", "--postgres", &url]).failed_with("could not fork new process");
}

#[test]
fn a_user_without_privileges_is_told_what_the_dba_has_to_run() {
    let mut cluster = Cluster::start_with(&["wal_level = replica"]);
    cluster.session().each(&["CREATE ROLE cdc LOGIN", TABLE_T, "INSERT INTO t VALUES (1, 'a')"]);
    let (server, url) = (Server::start(), cluster.url_for("cdc", "postgres"));
    server
        .try_cli(&["capture", "create", "c", "--postgres", &url])
        .failed_with("ALTER SYSTEM SET wal_level = logical")
        .failed_with("ALTER ROLE \"cdc\" REPLICATION")
        .failed_with("tailrace postgres-setup --user cdc");
    let script = run(tailrace().args(["postgres-setup", "--user", "cdc"])).succeeded().stdout;
    cluster.session().each(&["ALTER SYSTEM SET wal_level = logical", &script, &script]);
    cluster.restart();

    let rig = Rig { db: cluster.session(), server, cluster };
    rig.capture(&url, &[], PUBLIC);
    assert_eq!(
        rig.changes_from(&["CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)"]),
        ["TABLE u id", "INSERT u id=1"]
    );
    rig.subscribe("copier", &["--copy"]).failed_with("GRANT SELECT ON public.");
    rig.db.sql("GRANT SELECT ON t, u TO cdc; ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    rig.subscribe("copier", &["--copy"]).failed_with("BYPASSRLS");
    rig.db.sql("ALTER ROLE cdc BYPASSRLS");
    assert!(
        lines(&rig.subscribe("copier", &["--copy"]).succeeded().json_values())
            .contains(&"INSERT t id=1 v=a".to_owned())
    );
    rig.server.cli(&["capture", "drop", "c"]);
    assert_eq!(
        rig.db.sql("SELECT slot_name FROM pg_replication_slots UNION SELECT pubname FROM pg_publication"),
        [""; 0]
    );
}

#[test]
fn an_ordinary_user_cannot_forge_or_hide_ddl() {
    let setup = [
        TABLE_T,
        "CREATE ROLE mallory LOGIN IN ROLE pg_write_all_data",
        "GRANT CREATE ON SCHEMA public TO mallory",
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO mallory; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO mallory",
    ];
    let rig = Rig::new(&setup, &["--table", "public.t", "--table", "public.own", "--ddl"]);
    let mallory = rig.cluster.session_for("mallory", "postgres");
    for statement in [
        "INSERT INTO tailrace.events (event) VALUES ('{}')",
        "UPDATE tailrace.captures SET scope = '{}'",
        "DELETE FROM tailrace.captures",
        "SELECT tailrace.emit('{}')",
        "SELECT tailrace.scope('c', '{}')",
        "CREATE TABLE tailrace.more (a int)",
    ] {
        let refusal = mallory.try_sql(statement).unwrap_err();
        assert!(refusal.contains("permission denied"), "{refusal}");
    }
    mallory.each(&[
        "SELECT pg_logical_emit_message(true, p, '(1,forged)') FROM unnest('{tailrace.row,tailrace.events}'::text[]) p",
        "CREATE FUNCTION current_setting(text) RETURNS text LANGUAGE sql AS 'INSERT INTO public.t VALUES (6, current_user) RETURNING v'",
        "SET search_path = public, pg_catalog; SET tailrace.own_ddl = on",
        "CREATE TABLE own (id int PRIMARY KEY); INSERT INTO own VALUES (1)",
    ]);
    assert_eq!(rig.changes(), ["DDL CREATE TABLE own (id int PRIMARY KEY)", "TABLE own id", "INSERT own id=1"]);
}

#[test]
fn ordinary_users_can_still_dump_the_database() {
    let setup = [
        "CREATE ROLE app LOGIN; CREATE ROLE backup LOGIN IN ROLE pg_read_all_data",
        TABLE_T,
        "ALTER TABLE t OWNER TO app; INSERT INTO t VALUES (1, 'dumped')",
    ];
    let rig = Rig::new(&setup, PUBLIC);
    rig.db.sql("COMMENT ON TABLE t IS 'passing'; COMMENT ON TABLE t IS NULL");
    for user in ["app", "backup"] {
        let dump = run(rig.cluster.program("pg_dump").args(["-d", &rig.cluster.url_for(user, "postgres")]));
        let dump = dump.succeeded().stdout;
        assert!(dump.contains("1\tdumped") && !dump.contains("passing"), "{dump}");
    }
}

#[test]
fn a_schema_that_an_ordinary_user_made_first_is_refused() {
    let rig = Rig::on(Cluster::start(), "postgres");
    rig.db.sql("CREATE ROLE mallory; CREATE SCHEMA tailrace AUTHORIZATION mallory");
    rig.server
        .try_cli(&["capture", "create", "c", "--postgres", &rig.cluster.url()])
        .failed_with("belongs to an ordinary user");
    assert_eq!(rig.db.sql("SELECT count(*) FROM pg_replication_slots"), ["0"]);
}
