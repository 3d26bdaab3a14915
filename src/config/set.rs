//! Gives a setting a value, by name.

use std::fmt::Display;

use super::error::quote;
use super::foreign::{self, Verdict};
use super::table::{self, Row};
use super::text::{has_placeholder, unquote};
use super::{Config, ConfigError, Origin, Warning};

const COMMENT_IN_VALUE: &str =
    "has a `#`, which is taken as part of the value; give a comment its own line";

/// Whether a name meant anything.
#[derive(PartialEq)]
pub(super) enum Name {
    Known,
    Unknown,
}

impl Config {
    /// The default settings, with `bootstrap_servers` such as `a:9092,b:9092`.
    pub fn new(bootstrap_servers: &str) -> Result<Self, ConfigError> {
        Self::default().with("bootstrap.servers", bootstrap_servers)
    }

    /// Sets a setting by Java's name for it, or librdkafka's. An error changes nothing.
    ///
    /// A name that no Kafka client knows is an error here. In a file, which other programs may
    /// share, it is only a warning. What another client can do and this one can't is no error yet
    /// if only one [`Role`](super::Role) would do it: that role refuses it.
    pub fn set(
        &mut self,
        name: impl AsRef<str>,
        value: impl AsRef<str>,
    ) -> Result<(), ConfigError> {
        let name = name.as_ref();
        match self.assign(name, value.as_ref(), &Origin::Code)? {
            Name::Known => Ok(()),
            Name::Unknown => Err(ConfigError::new(
                name,
                not_a_setting(foreign::suggest(name)),
            )),
        }
    }

    /// Like [`set`](Self::set), for chaining.
    pub fn with(
        mut self,
        name: impl AsRef<str>,
        value: impl AsRef<str>,
    ) -> Result<Self, ConfigError> {
        self.set(name, value)?;
        Ok(self)
    }

    pub(super) fn assign(
        &mut self,
        name: &str,
        value: &str,
        origin: &Origin,
    ) -> Result<Name, ConfigError> {
        let error = |problem: String| ConfigError::new(name, problem).at(origin);
        let Some(row) = table::find(name) else {
            match foreign::judge(name, value) {
                Verdict::Accept => {
                    self.forget_refusal(name);
                    self.provenance.without_effect.insert(name.into());
                }
                Verdict::Means(ours, value) => return self.assign(ours, value, origin),
                Verdict::Warn(problem) => self.provenance.warn(|| Warning(error(problem))),
                Verdict::Refuse(problem) => self.refuse(name, error(problem))?,
                Verdict::Unknown => return Ok(Name::Unknown),
            }
            return Ok(Name::Known);
        };
        if let Err(problem) = row.field.set(self, value) {
            let refusal = error(explain(row, value, origin, problem));
            if foreign::took_any_value(row.name) {
                (self.provenance).warn(|| Warning(refusal.and("it is ignored")));
                return Ok(Name::Known);
            }
            if !foreign::takes(row.name, value) {
                return Err(refusal);
            }
            self.assign(name, &row.field.show(&Self::default()), &Origin::Default)?;
            self.refuse(row.name, refusal)?;
            return Ok(Name::Known);
        }
        self.forget_refusal(row.name);
        self.record(row, origin);
        if let Some(doubt) = self.doubt(row, value, origin) {
            self.provenance.warn(|| Warning::new(name, origin, doubt));
        }
        Ok(Name::Known)
    }

    /// Fails at once, unless the refusal can be left to the one role that uses the setting.
    fn refuse(&mut self, name: &str, error: ConfigError) -> Result<(), ConfigError> {
        let Some(refusals) = self.refusals_for(name) else {
            return Err(error);
        };
        refusals.insert(name.into(), error);
        self.provenance.without_effect.remove(name);
        Ok(())
    }

    fn forget_refusal(&mut self, name: &str) {
        if let Some(refusals) = self.refusals_for(name) {
            refusals.remove(name);
        }
    }

    /// Why a value that was taken may not be the one meant.
    fn doubt(&self, row: &Row, value: &str, origin: &Origin) -> Option<&'static str> {
        let is_password = (row.name.ends_with(".password") || row.name.ends_with(".secret"))
            && !row.field.show(self).is_empty();
        if has_placeholder(value) {
            Some("seems to hold a placeholder that was never filled in; it is taken as written")
        } else if is_password && is_in_quotes(value.trim()) {
            Some("is in quotes, which are taken as part of the password")
        } else if has_comment(value, origin) && row.name != "sasl.jaas.config" {
            Some(COMMENT_IN_VALUE)
        } else {
            None
        }
    }
}

/// Curly ones too, which a word processor or a chat program puts in.
fn is_in_quotes(value: &str) -> bool {
    unquote(value) != value || (value.starts_with(['“', '‘']) && value.ends_with(['”', '’']))
}

fn has_comment(value: &str, origin: &Origin) -> bool {
    matches!(origin, Origin::File { .. }) && (value.contains(" #") || value.contains("\t#"))
}

fn explain(row: &Row, value: &str, origin: &Origin, problem: String) -> String {
    if has_placeholder(value) && !row.field.is_secret() && !value.contains('@') {
        let (value, accepts) = (quote(value.trim()), row.field.accepts());
        format!("{value} holds a placeholder that was never filled in; expected {accepts}")
    } else if has_comment(value, origin) && !row.field.is_secret() {
        COMMENT_IN_VALUE.into()
    } else {
        problem
    }
}

pub(super) fn not_a_setting(suggestion: Option<impl Display>) -> String {
    match suggestion {
        Some(known) => format!("is not a known setting; did you mean {known}?"),
        None => "is not a known setting".into(),
    }
}
