//! Stands in for `connection` in a build without the driver.

use std::{
    io::Read,
    sync::{Arc, atomic::AtomicBool},
};

use super::{dictionary::Facts, logs::Locations};
use crate::{
    error::{Error, Result},
    lcr::Scn,
    pipeline::{AccessPolicy, Supervisor},
    proto::{Finding, OracleSource},
    rules::{Catalog, Rules},
};

pub enum Connection {}

impl Connection {
    pub fn new(_: &OracleSource, _: &Arc<dyn AccessPolicy>) -> Result<Self> {
        Err(Error::invalid("this server was built without Oracle's driver, so it cannot connect to Oracle").remedy(
            "Build it with the cargo feature oracle-connection, or give --dictionary and --archive-dir instead",
        ))
    }

    pub fn check_secrets(&self) -> Result<()> {
        match *self {}
    }

    pub fn expect(&mut self, _: Facts) {}

    pub fn current_scn(&self) -> Result<Scn> {
        match *self {}
    }

    pub fn take_snapshot<T>(&self, _: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        match *self {}
    }

    pub fn check(&self, _: &Facts, _: &dyn Catalog, _: &Rules) -> Result<(Facts, Vec<Finding>)> {
        match *self {}
    }

    pub fn list_logs(&self, _: &Locations, _: Scn, _: u32) -> Result<Locations> {
        match *self {}
    }

    pub fn follow_logs(
        &self,
        _: &Locations,
        _: Scn,
        _: u32,
        _: &Arc<AtomicBool>,
        _: &mut dyn Supervisor,
        _: impl FnOnce(Locations, &mut dyn Supervisor) -> Result<()>,
    ) -> Result<()> {
        match *self {}
    }
}
