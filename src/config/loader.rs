//! Gathers settings from files, the environment and the command line.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::set::{Name, not_a_setting};
use super::syntax::{self, Entry};
use super::{Config, ConfigError, Origin, Secret, Warning, environment, foreign, table};

/// Far more than any client has. It bounds the search for misspellings.
const MAX_ENTRIES_PER_FILE: usize = 10_000;

/// Builds a [`Config`] from several sources. Where two give the same setting, the later one wins.
///
/// ```no_run
/// # use redial::config::Loader;
/// let config = Loader::new().file("client.properties")?.env("KAFKA_")?.load()?;
/// # Ok::<(), redial::config::ConfigError>(())
/// ```
#[derive(Clone, Default)]
pub struct Loader {
    properties: Vec<Property>,
    warnings: Vec<Warning>,
}

#[derive(Clone)]
struct Property {
    name: String,
    value: Secret,
    origin: Origin,
}

impl Config {
    /// Reads a Java properties, librdkafka or `.env` file. See [`Loader::file`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Loader::new().file(path)?.load()
    }

    /// Reads the environment variables that start with `prefix`. See [`Loader::env`].
    pub fn from_env(prefix: &str) -> Result<Self, ConfigError> {
        Loader::new().env(prefix)?.load()
    }
}

impl Loader {
    /// A loader with no sources.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a Java properties, librdkafka or `.env` file, told apart by content.
    ///
    /// In a `.env` file, the prefix is what stands before `BOOTSTRAP_SERVERS`, or else `KAFKA_`.
    pub fn file(self, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        self.read(path.as_ref().into(), None)
    }

    /// Like [`file`](Self::file), with the prefix to use if it is a `.env` file.
    pub fn file_with_prefix(
        self,
        path: impl AsRef<Path>,
        prefix: &str,
    ) -> Result<Self, ConfigError> {
        self.read(path.as_ref().into(), Some(prefix))
    }

    /// Adds the environment variables that start with `prefix`.
    ///
    /// With `KAFKA_`, `KAFKA_CLIENT_DNS_LOOKUP` sets `client.dns.lookup`.
    pub fn env(mut self, prefix: &str) -> Result<Self, ConfigError> {
        let variables: BTreeMap<_, _> = std::env::vars_os().collect();
        for (variable, value) in variables {
            let variable = variable.to_string_lossy();
            let Some(name) = environment::setting(&variable, &value.to_string_lossy(), prefix)
            else {
                continue;
            };
            let origin = Origin::Variable(variable.into());
            let Some(value) = value.to_str() else {
                return Err(ConfigError::new(name, "is not valid Unicode").at(&origin));
            };
            self = self.property(name, value, origin);
        }
        Ok(self)
    }

    /// Adds one setting. Unlike in [`Config::set`], an unknown name is only a warning.
    pub fn property(
        mut self,
        name: impl Into<String>,
        value: impl Into<String>,
        origin: Origin,
    ) -> Self {
        let (name, value) = (name.into(), Secret::new(value));
        self.properties.push(Property {
            name,
            value,
            origin,
        });
        self
    }

    /// Applies the sources to the defaults, and checks the result.
    ///
    /// A value that a later source replaces is never parsed. `bootstrap.servers` may be left for
    /// the program to set.
    pub fn load(self) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        for warning in self.warnings {
            config.provenance.warn(|| warning);
        }
        let mut after_secret = false;
        for property in in_force(&self.properties) {
            let Property {
                name,
                value,
                origin,
            } = property;
            match config.assign(name, value.expose(), origin)? {
                Name::Known => after_secret = holds_secret(name),
                Name::Unknown => config.provenance.warn(|| property.unknown(after_secret)),
            }
        }
        config.check_values()?;
        Ok(config)
    }

    fn read(self, path: Arc<Path>, prefix: Option<&str>) -> Result<Self, ConfigError> {
        let text = Secret::new(syntax::read_text(&path)?);
        let is_dotenv = syntax::is_dotenv(text.expose());
        let parse = if is_dotenv {
            syntax::parse_dotenv
        } else {
            syntax::parse_properties
        };
        let error = |line, problem: &str| ConfigError::general(problem).at(&line_of(&path, line));
        let entries = parse(text.expose()).map_err(|bad| error(bad.line, bad.problem))?;
        if let Some(extra) = entries.get(MAX_ENTRIES_PER_FILE) {
            let problem = format!("a file may hold up to {MAX_ENTRIES_PER_FILE} settings");
            return Err(error(extra.line, &problem));
        }
        Ok(if is_dotenv {
            self.add_variables(&path, entries, prefix)
        } else {
            self.add_properties(&path, entries)
        })
    }

    fn add_properties(mut self, path: &Arc<Path>, entries: Vec<Entry>) -> Self {
        if entries.is_empty() {
            let problem = format!("{} has no settings", path.display());
            self.warnings.push(Warning(ConfigError::general(problem)));
        }
        for entry in entries {
            let origin = line_of(path, entry.line);
            if entry.lost_backslash && table::find(&entry.key).is_some() {
                let problem = "has a backslash that is dropped, as in Java; write two to keep one";
                self.warnings
                    .push(Warning::new(&entry.key, &origin, problem));
            }
            self = self.property(entry.key, entry.value, origin);
        }
        self
    }

    fn add_variables(
        mut self,
        path: &Arc<Path>,
        entries: Vec<Entry>,
        prefix: Option<&str>,
    ) -> Self {
        let prefix = prefix.unwrap_or_else(|| environment::likely_prefix(&entries));
        let before = self.properties.len();
        for entry in &entries {
            if let Some(name) = environment::setting(&entry.key, &entry.value, prefix) {
                self = self.property(name, &entry.value, line_of(path, entry.line));
            }
        }
        if self.properties.len() == before {
            let problem = format!(
                "{} has no setting that starts with {prefix}",
                path.display()
            );
            self.warnings.push(Warning(ConfigError::general(problem)));
        }
        self
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").finish_non_exhaustive()
    }
}

impl Property {
    /// The warning for an unknown name. A stray line may be part of a secret, so isn't quoted.
    fn unknown(&self, after_secret: bool) -> Warning {
        let suggestion = foreign::suggest(&self.name);
        let is_stray = self.value.expose().trim_matches('=').is_empty()
            || (after_secret && !self.name.contains('.'));
        if matches!(self.origin, Origin::File { .. }) && is_stray && suggestion.is_none() {
            return Warning(
                ConfigError::general("this line is not a known setting").at(&self.origin),
            );
        }
        Warning::new(&self.name, &self.origin, not_a_setting(suggestion))
    }

    fn canonical_name(&self) -> &str {
        table::find(&self.name).map_or(&self.name, |row| row.name)
    }
}

/// The last value given for each setting, in the order given.
fn in_force(properties: &[Property]) -> Vec<&Property> {
    let mut seen = std::collections::BTreeSet::new();
    let mut last: Vec<_> = properties
        .iter()
        .rev()
        .filter(|p| seen.insert(p.canonical_name()))
        .collect();
    last.reverse();
    last
}

/// Secrets that have no effect here, such as a schema registry's, are secrets all the same.
fn holds_secret(name: &str) -> bool {
    table::find(name).is_none_or(|row| row.field.is_secret())
}

fn line_of(path: &Arc<Path>, line: usize) -> Origin {
    Origin::File {
        path: path.clone(),
        line,
    }
}
