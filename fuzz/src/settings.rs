//! Settings as people write them: properties and `.env` files, JAAS lines and server lists.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::LazyLock;

use redial::Config;
use redial::config::syntax::{Entry, parse_dotenv, parse_properties, property_name};
use redial::config::{Endpoint, Setting};
use tempfile::NamedTempFile;

use super::memory::{KIB, within};

const LOGIN_MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule";

static NAMES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let names = |setting: Setting| setting.aliases.iter().copied().chain([setting.name]);
    Config::default().settings().flat_map(names).collect()
});

/// Reads the input as a file, and each of its values as a setting, a server and a password.
pub fn check(input: &[u8]) {
    let bound = 128 * KIB + 512 * input.len();
    // An unknown name costs a search for what was meant, which is far slower than any parsing.
    if !cfg!(fuzzing) || input.len().is_multiple_of(16) {
        within(bound, || check_file(input));
    }

    let text = String::from_utf8_lossy(input);
    let properties = within(bound, || parse_properties(&text)).unwrap_or_default();
    let variables = within(bound, || parse_dotenv(&text)).unwrap_or_default();
    check_escapes(&properties, &variables);

    for entry in properties.iter().chain(&variables).take(8) {
        let name = property_name(&entry.key, "KAFKA_").unwrap_or_else(|| entry.key.clone());
        if NAMES.contains(&*name) {
            within(bound, || check_setting(&name, &entry.value));
        }
        check_endpoint(&entry.value);
        check_password(&entry.value);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for setting in Config::default().settings() {
        let (name, value) = (setting.name, setting.value);
        let variable = name.to_uppercase().replace('.', "_");
        seeds.push(format!("export KAFKA_{variable}='{value}' # Note\n"));
        for name in setting.aliases.iter().chain([&name]) {
            seeds.push(format!("{name}={value}\n"));
        }
    }
    seeds.into_iter().map(String::into_bytes).collect()
}

fn check_file(input: &[u8]) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(input).unwrap();
    match Config::from_file(&file) {
        Ok(config) => config.warnings().iter().for_each(assert_printable),
        Err(error) => assert_printable(error),
    }
}

/// A message quotes its input, which must not be able to drive a terminal.
fn assert_printable(message: impl ToString) {
    let message = message.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
}

/// Any value comes back from a file in which it is escaped.
fn check_escapes(properties: &[Entry], variables: &[Entry]) {
    let values = |entries: &[Entry]| Vec::from_iter(entries.iter().map(|e| e.value.clone()));

    let mut file = String::new();
    for entry in properties {
        file += "\nkey=";
        for unit in entry.value.encode_utf16() {
            write!(file, "\\u{unit:04x}").unwrap();
        }
    }
    assert_eq!(
        values(&parse_properties(&file).unwrap()),
        values(properties)
    );

    let lines = variables
        .iter()
        .map(|entry| format!("KEY={}\n", quote(&entry.value)));
    let file: String = lines.collect();
    assert_eq!(values(&parse_dotenv(&file).unwrap()), values(variables));
}

fn quote(value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('"', r#"\""#);
    format!("\"{}\"", escaped.replace('\n', r"\n").replace('\r', r"\r"))
}

fn check_setting(name: &str, value: &str) {
    let mut config = Config::default();
    match config.set(name, value) {
        Ok(_) => config
            .validate()
            .err()
            .into_iter()
            .for_each(assert_printable),
        Err(error) => {
            assert_printable(error);
            assert_eq!(config, Config::default());
        }
    }
}

fn check_endpoint(text: &str) {
    if let Ok(endpoint) = text.parse::<Endpoint>() {
        assert_eq!(endpoint.to_string().parse().ok(), Some(endpoint));
    }
}

/// Any password comes out of a JAAS line as it went in, and is never shown.
fn check_password(text: &str) {
    let password = format!("hunter2{text}");
    let line = format!(
        "{LOGIN_MODULE} required username=u password={};",
        quote(&password)
    );
    let mut config = Config::default();
    match config.set("sasl.jaas.config", &line) {
        Ok(_) => {
            assert!(!format!("{config:?}").contains("hunter2"));
            assert_eq!(config.security.sasl_password.unwrap().expose(), password);
        }
        Err(error) => assert!(!error.to_string().contains("hunter2")),
    }
}
