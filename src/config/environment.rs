//! Decides which environment variables are settings.

use super::foreign::{self, Verdict};
use super::syntax::{Entry, property_name};
use super::table;

const USUAL_PREFIX: &str = "KAFKA_";

/// The setting that a variable gives, unless it only happens to share the prefix.
pub(super) fn setting(variable: &str, value: &str, prefix: &str) -> Option<String> {
    let name = property_name(variable, prefix)?;
    if table::find(&name).is_some() {
        return Some(name);
    }
    // With no prefix, every other program's variables would be warned about.
    let unrelated = prefix.is_empty() && matches!(foreign::judge(&name, value), Verdict::Unknown);
    (!unrelated && !is_service_link(&name, value) && !is_for_kafka_scripts(&name)).then_some(name)
}

/// Kubernetes adds variables such as `KAFKA_PORT` for each service whose name starts with `kafka`.
fn is_service_link(name: &str, value: &str) -> bool {
    let parts: Vec<_> = name.split('.').collect();
    let is_link = |pair: &[&str]| match pair {
        ["service", "host" | "port"] => true,
        ["port", number] => number.parse::<u16>().is_ok(),
        _ => false,
    };
    parts.windows(2).any(is_link) || (parts.last() == Some(&"port") && value.contains("://"))
}

/// `KAFKA_HOME`, `KAFKA_HEAP_OPTS` and the like.
fn is_for_kafka_scripts(name: &str) -> bool {
    ["home", "opts", "version"].contains(&name)
        || name.ends_with(".opts")
        || name.starts_with("log4j.")
}

/// The prefix of a `.env` file: the usual one, unless only another gives the bootstrap servers.
pub(super) fn likely_prefix(entries: &[Entry]) -> &str {
    entries
        .iter()
        .filter_map(|entry| entry.key.strip_suffix("BOOTSTRAP_SERVERS"))
        .min_by_key(|prefix| (*prefix != USUAL_PREFIX, prefix.len()))
        .unwrap_or(USUAL_PREFIX)
}
