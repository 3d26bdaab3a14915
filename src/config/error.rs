//! What is wrong with a setting.

use std::fmt;

use crate::Printable;

/// A setting that can't be used. It names the setting, and never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: Option<String>,
    problem: String,
}

impl ConfigError {
    /// An error that reads `SETTING: PROBLEM`.
    pub fn new(setting: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            setting: Some(setting.into()),
            problem: problem.into(),
        }
    }

    /// An error that is about no one setting.
    pub(super) fn general(problem: impl Into<String>) -> Self {
        Self {
            setting: None,
            problem: problem.into(),
        }
    }

    /// The name of the setting at fault, if it is one setting.
    pub fn setting(&self) -> Option<&str> {
        self.setting.as_deref()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(setting) = &self.setting {
            write!(f, "{}: ", Printable(setting))?;
        }
        write!(f, "{}", Printable(&self.problem))
    }
}

impl std::error::Error for ConfigError {}
