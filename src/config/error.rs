//! What is wrong with a setting.

use std::fmt;

use super::Origin;
use crate::Printable;

const MAX_QUOTED_CHARS: usize = 80;

/// A setting that can't be used. It names the setting and its origin, and never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: Option<String>,
    origin: Option<Origin>,
    problem: String,
}

impl ConfigError {
    /// An error that reads `SETTING: PROBLEM`.
    pub fn new(setting: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            setting: Some(setting.into()),
            ..Self::general(problem)
        }
    }

    /// An error that is about no one setting.
    pub(super) fn general(problem: impl Into<String>) -> Self {
        Self {
            setting: None,
            origin: None,
            problem: problem.into(),
        }
    }

    pub(super) fn at(mut self, origin: &Origin) -> Self {
        if !matches!(origin, Origin::Default | Origin::Code) {
            self.origin = Some(origin.clone());
        }
        self
    }

    pub(super) fn and(&self, consequence: &str) -> Self {
        Self {
            problem: format!("{}; {consequence}", self.problem),
            ..self.clone()
        }
    }

    /// The name of the setting at fault, if it is one setting.
    pub fn setting(&self) -> Option<&str> {
        self.setting.as_deref()
    }

    /// The line, variable or option at fault, unless it is the program itself.
    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.setting, &self.origin) {
            (Some(setting), Some(origin)) => write!(f, "{} ({origin}): ", Printable(setting))?,
            (Some(setting), None) => write!(f, "{}: ", Printable(setting))?,
            (None, Some(origin)) => write!(f, "{origin}: ")?,
            (None, None) => {}
        }
        write!(f, "{}", Printable(&self.problem))
    }
}

impl std::error::Error for ConfigError {}

/// A setting that was accepted, but probably doesn't do what its author meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning(pub(super) ConfigError);

impl Warning {
    pub(super) fn new(setting: &str, origin: &Origin, problem: impl Into<String>) -> Self {
        Self(ConfigError::new(setting, problem).at(origin))
    }

    /// The name of the setting in doubt, if it is one setting.
    pub fn setting(&self) -> Option<&str> {
        self.0.setting()
    }

    /// The line, variable or option in doubt, unless it is the program itself.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.origin()
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A value as a message shows it.
///
/// It stops at an `=`, since a lost line break can run a secret's line into another value.
pub(super) fn quote(value: &str) -> String {
    let end = value.find('=').map_or(value.len(), |at| at + 1);
    let shown: String = value[..end].chars().take(MAX_QUOTED_CHARS).collect();
    match shown.len() {
        0 => "an empty value".into(),
        all if all == value.len() => format!("`{shown}`"),
        _ => format!("`{shown}...`"),
    }
}
