//! Sends the library's log to stderr.

use std::io;

use anstream::{AutoStream, ColorChoice};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::Options;

/// The demo causes its faults on purpose, so it logs them only on request.
pub fn start(options: &Options, is_demo: bool) {
    let level = match options.verbose {
        0 if options.quiet || is_demo => LevelFilter::ERROR,
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        2 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let targets = Targets::new()
        .with_target("redial", level)
        // The command prints the settings' warnings itself, before there is a client to log them.
        .with_target("redial::config", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(AutoStream::choice(&io::stderr()) != ColorChoice::Never)
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .with_target(false)
        // Its complaint about a closed stderr would go to stderr, and panic.
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(targets)
        .init();
}
