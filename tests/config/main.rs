//! Settings, through the public API. The environment is tested through the command, in `cli`.

mod any_input;
mod dotenv;
mod foreign;
mod jaas;
mod properties;
#[cfg(feature = "cli")]
mod reach;
mod reference;
#[cfg(feature = "testkit")]
mod roles;
mod secrets;
mod servers;
mod stores;
mod values;

use redial::Config;
use redial::config::ConfigError;

/// Loads a file that holds `content`.
fn try_load(content: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("settings");
    std::fs::write(&path, content).unwrap();
    Config::from_file(path)
}

/// Loads a file that must give no warning.
#[track_caller]
fn load(content: impl AsRef<[u8]>) -> Config {
    let config = try_load(content).unwrap();
    assert_eq!(config.warnings(), []);
    config
}

#[track_caller]
fn error_of(content: impl AsRef<[u8]>) -> String {
    try_load(content).unwrap_err().to_string()
}

/// The one warning that a file gives.
#[track_caller]
fn warning_of(content: &str) -> String {
    let warnings = try_load(content).unwrap().warnings();
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    warnings[0].to_string()
}

#[track_caller]
fn value(config: &Config, name: &str) -> String {
    config.get(name).unwrap().value
}

#[track_caller]
fn credentials(config: &Config) -> (&str, &str) {
    let security = &config.security;
    (
        security.sasl_username.as_deref().unwrap(),
        security.sasl_password.as_ref().unwrap().expose(),
    )
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "`{part}` is not in: {message}");
    }
}
