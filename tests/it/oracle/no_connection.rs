//! A build without Oracle's driver.

use crate::support::Server;

#[test]
fn a_connection_is_refused_with_the_feature_that_it_needs() {
    let create = ["capture", "create", "c", "--oracle", "tailrace@//127.0.0.1/shop", "--password-secret", "shop"];
    Server::start().try_cli(&create).failed_with("cargo feature oracle-connection");
}
