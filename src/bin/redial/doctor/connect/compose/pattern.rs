//! Names of which a part can't be known, such as `${STACK}-db`.

use super::super::settings::Value;

/// A name that may be any name.
pub const ANY: &str = "${}";

/// The value's text, with a mark where it can't be known.
pub fn of(value: &Value) -> &str {
    if value.is_known || is_open(&value.text) {
        &value.text
    } else {
        ANY
    }
}

/// Whether `name` has a variable, or a template such as Swarm's `{{.Task.Slot}}`.
pub fn is_open(name: &str) -> bool {
    name.contains(['$', '{'])
}

/// Whether `name` is `host`, or may turn out to be.
pub fn may_be(name: &str, host: &str) -> bool {
    let Some((first, last)) = name.find(['$', '{']).zip(name.rfind(['$', '{', '}'])) else {
        return name == host;
    };
    let mut end = &name[last + 1..];
    if name[last..].starts_with('$') {
        end = end.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    }
    host.strip_prefix(&name[..first])
        .is_some_and(|rest| rest.ends_with(end))
}
