//! The one table of settings. Parsing, validation and the reference page all come from it.

mod fields;
mod kinds;
mod rows;
mod security_kinds;

pub(super) use kinds::alternatives;
pub(super) use rows::SECTIONS;

pub(super) struct Section {
    pub title: &'static str,
    pub rows: &'static [Row],
}

/// One setting. Its default is whatever `Config::default` holds.
pub(super) struct Row {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    pub field: &'static dyn fields::Field,
}

impl Row {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.aliases.iter().copied())
    }
}

pub(super) fn rows() -> impl Iterator<Item = &'static Row> {
    SECTIONS.iter().flat_map(|section| section.rows)
}

/// The setting with this name or alias.
pub(super) fn find(name: &str) -> Option<&'static Row> {
    let named = |name: &str| rows().find(|row| row.names().any(|known| known == name));
    // kcat puts `topic.` before the settings that librdkafka keeps per topic.
    named(name).or_else(|| named(name.strip_prefix("topic.")?))
}
