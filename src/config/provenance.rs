//! What a [`Config`] remembers of how it was written.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::jaas::LoginModule;
use super::table::{self, Row};
use super::{Config, ConfigError, Origin, SecurityProtocol, Warning};

/// More than anyone reads. A file with more is not a settings file.
const MAX_WARNINGS: usize = 100;

#[derive(Clone, Default)]
pub(crate) struct Provenance {
    /// Each setting's origin, and the value it gave, to tell when a field was assigned later.
    origins: BTreeMap<&'static str, (Origin, String)>,
    warnings: Vec<Warning>,
    pub(super) without_effect: BTreeSet<String>,
    pub(super) schemes: Vec<SecurityProtocol>,
    /// Whether `sasl.mechanism` was given by name, even as its default.
    pub(super) has_mechanism: bool,
    pub(super) login_module: Option<LoginModule>,
    /// The other settings that the one being set has given values to.
    pub(super) implied: Vec<&'static str>,
    /// The settings whose values come from the options of the latest JAAS line.
    pub(super) set_by_jaas: Vec<&'static str>,
}

impl Provenance {
    /// Adds a warning, which is not even worded once there are too many.
    pub(super) fn warn(&mut self, warning: impl FnOnce() -> Warning) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(warning()),
            MAX_WARNINGS => {
                let enough = format!("warnings after the first {MAX_WARNINGS} are left out");
                self.warnings.push(Warning(ConfigError::general(enough)));
            }
            _ => {}
        }
    }

    pub(super) fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

/// Two configs with the same values are equal, however they were written.
impl PartialEq for Provenance {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Provenance {}

impl fmt::Debug for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// A setting as it is in force, from [`Config::settings`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Its name: Java's, where Java has one.
    pub name: &'static str,
    /// Its value as text: empty if unset, and `[hidden]` for a secret.
    pub value: String,
    /// Where the value came from.
    pub origin: Origin,
    /// Its other names, mostly librdkafka's.
    pub aliases: &'static [&'static str],
    /// The group of settings that it belongs to.
    pub section: &'static str,
    /// The values that it takes, in Markdown.
    pub accepts: String,
    /// What it does, in Markdown.
    pub help: &'static str,
}

impl Config {
    /// Every setting, with its value and origin. Secrets are masked.
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        table::SECTIONS.iter().flat_map(move |section| {
            section.rows.iter().map(move |row| Setting {
                name: row.name,
                value: row.field.show(self),
                origin: self.origin_of(row),
                aliases: row.aliases,
                section: section.title,
                accepts: row.field.accepts(),
                help: row.help.trim(),
            })
        })
    }

    /// The setting with this name or alias.
    pub fn get(&self, name: &str) -> Option<Setting> {
        let row = table::find(name)?;
        self.settings().find(|setting| setting.name == row.name)
    }

    /// The names that were given but have no effect here, such as `key.serializer`.
    pub fn without_effect(&self) -> impl Iterator<Item = &str> {
        self.provenance.without_effect.iter().map(String::as_str)
    }

    /// Whether the setting was given, even if with its default value.
    pub(crate) fn is_set(&self, name: &str) -> bool {
        table::find(name).is_some_and(|row| self.origin_of(row) != Origin::Default)
    }

    /// Notes that `origin` has just set `row`.
    pub(super) fn record(&mut self, row: &'static Row, origin: &Origin) {
        self.provenance.set_by_jaas.retain(|name| *name != row.name);
        let implied = std::mem::take(&mut self.provenance.implied);
        for row in implied.into_iter().filter_map(table::find).chain([row]) {
            let given = (origin.clone(), row.field.show(self));
            self.provenance.origins.insert(row.name, given);
        }
    }

    pub(super) fn origin_of(&self, row: &Row) -> Origin {
        let value = row.field.show(self);
        let follows_others = match row.name {
            "enable.idempotence" => self.producer.enable_idempotence.is_none(),
            "sasl.mechanism" => self.sasl_mechanism() != self.security.sasl_mechanism,
            _ => false,
        };
        match self.provenance.origins.get(row.name) {
            Some((origin, given)) if *given == value => origin.clone(),
            _ if follows_others || value == row.field.show(&Self::default()) => Origin::Default,
            _ => Origin::Code,
        }
    }
}
