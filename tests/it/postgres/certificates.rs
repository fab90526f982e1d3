//! `verify-full` takes the certificates that psql takes, and no others.

use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName, DnType, IsCa, KeyIdMethod,
    KeyPair, RevokedCertParams, SanType, date_time_ymd,
};

use super::{
    access::{authority, version_1_certificate},
    cluster::Cluster,
};
use crate::support::{Server, run};

const HOST: &str = "127.0.0.1";
const REVOKED: u64 = 13;

fn named(common_name: &str, alternatives: &[SanType]) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, common_name);
    parameters.subject_alt_names = alternatives.to_vec();
    parameters
}

#[test]
fn verify_full_agrees_with_psql() {
    let (mut cluster, issuer, key) = (Cluster::start(), authority(), KeyPair::generate().unwrap());
    let home = tempfile::tempdir().unwrap();
    let revocations = CertificateRevocationListParams {
        this_update: date_time_ymd(2020, 1, 1),
        next_update: date_time_ymd(2120, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![RevokedCertParams {
            serial_number: REVOKED.into(),
            revocation_time: date_time_ymd(2020, 1, 1),
            reason_code: None,
            invalidity_date: None,
        }],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    fs::create_dir(home.path().join(".postgresql")).unwrap();
    fs::write(home.path().join(".postgresql/root.crt"), issuer.pem()).unwrap();
    fs::write(home.path().join(".postgresql/root.crl"), revocations.signed_by(&issuer).unwrap().pem().unwrap())
        .unwrap();
    let server = Server::start_in(home, &[], &[("HOME", ".")]);

    let address = |text: &str| SanType::IpAddress(text.parse().unwrap());
    let dns = |text: &str| SanType::DnsName(text.try_into().unwrap());
    let signed = |parameters: CertificateParams| parameters.signed_by(&key, &issuer).unwrap().pem();
    let changed = |change: fn(&mut CertificateParams)| {
        let mut parameters = named("db", &[address(HOST)]);
        change(&mut parameters);
        signed(parameters)
    };
    let cases = [
        ("plain", changed(|_| ()), None),
        ("authority", changed(|it| it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained)), None),
        ("address-as-dns-name", signed(named("db", &[dns(HOST)])), None),
        ("address-as-common-name", signed(named(HOST, &[dns("db")])), None),
        ("version-1", version_1_certificate(HOST, &key, &issuer), None),
        ("another-address", signed(named(HOST, &[address("127.0.0.2")])), Some("mismatch")),
        ("revoked", changed(|it| it.serial_number = Some(REVOKED.into())), Some("revoked")),
        ("expired", changed(|it| it.not_after = date_time_ymd(2021, 1, 1)), Some("expired")),
        ("self-signed", named("db", &[address(HOST)]).self_signed(&key).unwrap().pem(), Some("signed")),
    ];
    cluster.write_file("server.key", &key.serialize_pem());
    cluster.write_file("server.crt", &cases[0].1);
    cluster.sql("ALTER SYSTEM SET ssl = on");
    let url = format!("{}?sslmode=verify-full", cluster.url());
    for (name, certificate, refusal) in cases {
        cluster.write_file("server.crt", &certificate);
        cluster.restart();
        let psql = run(cluster.program("psql").args([&url, "-c", "SELECT"]).env("HOME", server.dir()));
        let ours = server.try_cli(&["source", "create", name, "--postgres", &url]);
        match refusal {
            None => (psql.succeeded(), ours.succeeded()),
            Some(cause) => (psql.failed_with("certificate"), ours.failed_with(cause)),
        };
    }
}
