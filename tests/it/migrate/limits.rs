//! What apply and verify may ask of a source at once.

use crate::{
    apply::replica::capture,
    postgres::cluster::Cluster,
    support::{Process, Proxy, Server, wait_until},
};

#[test]
fn a_reading_of_the_schema_beyond_the_limit_is_refused() {
    let (server, source) = (Server::start(), Cluster::start());
    source.sql("CREATE TABLE t (id int PRIMARY KEY)");
    let proxy = Proxy::to(&format!("127.0.0.1:{}", source.port()));
    capture(&server, "shop", &source.url().replace(&source.port().to_string(), &proxy.port().to_string()));
    server.cli(&["schema", "shop"]);

    proxy.swallow_everything();
    let mut readers: Vec<_> = (0..17).map(|_| Process::spawn(&mut server.command(&["schema", "shop"]))).collect();
    wait_until("a refusal", || readers.iter_mut().any(|reader| !reader.is_running()));
    readers.retain_mut(|reader| !reader.is_running());
    assert_eq!(readers.len(), 1);
    readers[0].wait().failed_with("16 readings of a source's schema");
}
