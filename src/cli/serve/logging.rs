//! The server's log, on standard error.

use std::{
    fmt::Debug,
    io::{self, IsTerminal},
};

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, de};
use tracing::{Level, field::Field};
use tracing_subscriber::{
    filter::Targets,
    fmt::{
        self,
        format::{Writer, debug_fn},
    },
    prelude::*,
};

use crate::cli::print::printable;

#[derive(ValueEnum, Clone, Copy, Default)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(ValueEnum, Clone, Copy, Default)]
pub enum LogLevel {
    Error,
    #[value(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl<'de> Deserialize<'de> for LogFormat {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        choice(deserializer)
    }
}

impl<'de> Deserialize<'de> for LogLevel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        choice(deserializer)
    }
}

fn choice<'de, D: Deserializer<'de>, T: ValueEnum>(deserializer: D) -> Result<T, D::Error> {
    T::from_str(String::deserialize(deserializer)?.trim(), true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        de::Error::custom(format!("write one of {}", names.join(", ")))
    })
}

pub fn start(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // Libraries stay at warnings, because below that they log queries and frames, with values in them.
    let targets = Targets::new()
        .with_default(level.min(Level::WARN))
        .with_target("tailrace", level)
        .with_target("audit", Level::INFO);
    let layer = fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => {
            let is_coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            layer.with_ansi(is_coloured).fmt_fields(debug_fn(write_field).delimited(" ")).boxed()
        }
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(targets).init();
    if let LogFormat::Json = format {
        std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a thread panicked")));
    }
}

/// Escaped, so that a line end in a table's name cannot forge a line of the log.
fn write_field(out: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    let value = printable(&format!("{value:?}"));
    match field.name() {
        "message" => out.write_str(&value),
        name => write!(out, "{name}={value}"),
    }
}
