//! The Compose files that `redial doctor connect` reads: YAML, and variables within it.

// These belong to the binary, so there is no library to import them from.
#[path = "../../src/bin/redial/doctor/connect/compose/interpolate.rs"]
mod interpolate;
#[allow(dead_code, reason = "only the doctor reads some fields")]
#[path = "../../src/bin/redial/doctor/connect/compose/yaml.rs"]
mod yaml;

use interpolate::{Variable, interpolate};
use yaml::{Content, Node};

use super::memory::{KIB, within};

/// The limits that the doctor states: 10 MB with aliases written out, at 8 bytes a node.
const MAX_NODES: usize = 10_000_000 / 8;
const MAX_DEPTH: usize = 64;

/// Aliases never take memory for what they repeat, and any text survives being escaped.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let bound = 64 * KIB + 2 * KIB * input.len();
    if let Ok(documents) = within(bound, || yaml::parse(&text)) {
        let nodes = documents.iter().map(|document| count(document, 0));
        assert!(nodes.sum::<usize>() <= MAX_NODES);
    }
    within(bound, || interpolate(&text, &lookup));
    let escaped = text.replace('$', "$$");
    assert_eq!(interpolate(&escaped, &lookup).as_deref(), Some(&*text));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "${A:-${B+x}} $C $$",
        "a: &a [1, ~]\nb: [*a, *a]\n---\n- |\n  text",
    ];
    seeds.map(Vec::from).into()
}

fn count(node: &Node, depth: usize) -> usize {
    assert!(depth <= MAX_DEPTH);
    let below = |child| count(child, depth + 1);
    1 + match &node.content {
        Content::Null | Content::Text(_) => 0,
        Content::List(items) => items.iter().map(below).sum(),
        Content::Map(entries) => entries.values().map(below).sum(),
    }
}

fn lookup(name: &str) -> Variable<'static> {
    match name {
        "A" => Variable::Set("$A"),
        "B" => Variable::Set(""),
        "C" => Variable::Unknown,
        _ => Variable::Unset,
    }
}
