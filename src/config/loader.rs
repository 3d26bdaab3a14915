//! Gathers settings from files, the environment and the command line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::set::{Name, not_a_setting};
use super::syntax::{self, AsUtf8, Entry};
use super::{Config, ConfigError, Origin, Role, Secret, Warning, environment, foreign, table};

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
    absent_roles: Vec<Role>,
}

#[derive(Clone)]
struct Property {
    name: String,
    value: Secret,
    origin: Origin,
    /// If it was written as a variable, the prefix of that.
    prefix: Option<String>,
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
            self.push(name, value.into(), origin, Some(prefix));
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
        self.push(name.into(), value.into(), origin, None);
        self
    }

    /// Leaves out the settings that only `role` uses, from every source, so that a mistake in
    /// them can't stop a program which has no such role.
    pub fn without(mut self, role: Role) -> Self {
        self.absent_roles.push(role);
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
        let properties = in_force(&self.properties);
        let given = properties.iter().flat_map(|it| it.sets()).collect();
        let mut after_secret = false;
        for property in properties {
            let (name, value, origin) = (&property.name, &property.value, &property.origin);
            if Role::of(name).is_some_and(|role| self.absent_roles.contains(&role)) {
                after_secret = holds_secret(name);
                continue;
            }
            match config.assign(name, value.expose(), origin)? {
                Name::Known => after_secret = holds_secret(name),
                Name::Unknown => config
                    .provenance
                    .warn(|| property.unknown(after_secret, &given)),
            }
        }
        config.check_values()?;
        Ok(config)
    }

    fn read(self, path: Arc<Path>, prefix: Option<&str>) -> Result<Self, ConfigError> {
        let (text, as_utf8) = syntax::read_file(&path)?;
        let text = Secret::new(text);
        let is_dotenv = syntax::is_dotenv(text.expose());
        let parse = if is_dotenv {
            syntax::parse_dotenv
        } else {
            syntax::parse_properties
        };
        let error = |line, problem: &str| ConfigError::general(problem).at(&line_of(&path, line));
        let mut entries = parse(text.expose()).map_err(|bad| error(bad.line, bad.problem))?;
        if let Some(extra) = entries.get(MAX_ENTRIES_PER_FILE) {
            let problem = format!("a file may hold up to {MAX_ENTRIES_PER_FILE} settings");
            return Err(error(extra.line, &problem));
        }
        if let Some(AsUtf8 { text, bad_line }) = as_utf8 {
            let meant = parse(text.expose()).unwrap_or_default();
            doubt_misread(&mut entries, &meant, bad_line);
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
            self.add_entry(path, entry.key.clone(), &entry, None);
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
                self.add_entry(path, name, entry, Some(prefix));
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

    fn add_entry(&mut self, path: &Arc<Path>, name: String, entry: &Entry, prefix: Option<&str>) {
        let origin = line_of(path, entry.line);
        for doubt in entry.doubts.iter().filter(|_| table::find(&name).is_some()) {
            self.warnings.push(Warning::new(&name, &origin, doubt));
        }
        self.push(name, entry.value.clone(), origin, prefix);
    }

    fn push(&mut self, name: String, value: String, origin: Origin, prefix: Option<&str>) {
        self.properties.push(Property {
            name,
            value: Secret::new(value),
            origin,
            prefix: prefix.map(Into::into),
        });
    }
}

/// Marks the values that have characters in UTF-8, and other ones now that they are read as Latin-1.
fn doubt_misread(entries: &mut [Entry], as_utf8: &[Entry], bad_line: usize) {
    let as_utf8: BTreeMap<_, _> = as_utf8.iter().map(|it| (it.line, &it.value)).collect();
    let is_multibyte = |c: char| !c.is_ascii() && c != char::REPLACEMENT_CHARACTER;
    for entry in entries {
        let meant = as_utf8.get(&entry.line);
        if meant.is_some_and(|it| **it != entry.value && it.contains(is_multibyte)) {
            entry.doubts.push(format!(
                "is changed by reading the file as Latin-1, which is done since line {bad_line} \
                 is not UTF-8; correct that line"
            ));
        }
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").finish_non_exhaustive()
    }
}

impl Property {
    /// The warning for an unknown name. A stray line may be part of a secret, so isn't quoted.
    fn unknown(&self, after_secret: bool, given: &BTreeSet<&str>) -> Warning {
        let suggestion = foreign::suggest(&self.name);
        let is_stray = self.value.expose().trim_matches('=').is_empty()
            || (after_secret && !self.name.contains('.'));
        if matches!(self.origin, Origin::File { .. }) && is_stray && suggestion.is_none() {
            return Warning(
                ConfigError::general("this line is not a known setting").at(&self.origin),
            );
        }
        let suggestion = suggestion
            .filter(|known| !given.contains(canonical_name(known)))
            .map(|known| match &self.prefix {
                Some(prefix) => syntax::variable_name(known, prefix),
                None => known.into(),
            });
        Warning::new(&self.name, &self.origin, not_a_setting(suggestion))
    }

    /// The settings that it gives a value to.
    fn sets(&self) -> impl Iterator<Item = &str> {
        let implied = table::find(&self.name).map_or(&[][..], |row| row.field.also_sets());
        implied.iter().copied().chain([canonical_name(&self.name)])
    }
}

fn canonical_name(name: &str) -> &str {
    table::find(name).map_or(name, |row| row.name)
}

/// The last value given for each setting, in the order given.
fn in_force(properties: &[Property]) -> Vec<&Property> {
    let mut seen = BTreeSet::new();
    let mut last: Vec<_> = properties
        .iter()
        .rev()
        .filter(|p| seen.insert(canonical_name(&p.name)))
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
