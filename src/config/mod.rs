//! Settings.

/// The settings of a client.
#[derive(Debug)]
pub struct Config;
