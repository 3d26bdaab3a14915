//! The files that `redial doctor connect` reads: YAML, its variables, and the workers in it.

// These belong to the binary, so there is no library to import them from.
#[allow(
    dead_code,
    unused_imports,
    reason = "only the doctor's checks use some of it"
)]
#[path = "../../src/bin/redial/doctor/connect"]
mod connect {
    pub mod compose;
    pub mod deployment;
    mod host;
    mod input;
    mod kubernetes;
    mod settings;
    mod worker;
}

use std::fs;

use connect::compose::interpolate::{Variable, interpolate};
use connect::compose::yaml::{self, Content, Node};
use connect::deployment::Deployment;

use super::memory::{KIB, MIB, within};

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

    let may_name_a_file = text.contains("file") || text.contains("include");
    let may_leave_its_folder = text.contains(['/', '\\', '$']);
    if !(may_name_a_file && may_leave_its_folder) {
        within(256 * MIB, || read_workers(input));
    }
}

/// The file may be of any kind that the doctor reads, and may name itself as `self`.
fn read_workers(content: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("self");
    fs::write(&path, content).unwrap();
    let Ok(deployment) = Deployment::read(&[path], None, &Default::default()) else {
        return;
    };
    for worker in &deployment.workers {
        assert!(!worker.runs_with(worker));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "${A:-${B+x}} $C $$",
        "a: &a [1, ~]\nb: [*a, *a]\n---\n- |\n  text",
        "include: [self]\nservices:\n  a: &a\n    image: connect\n    hostname: a-${C}\n    env_file: self\n  b: {extends: {file: self, service: a}, <<: *a}",
        "services:\n  a:\n    networks: {n: {aliases: [x$C]}}\n    environment:\n    - CONNECT_GROUP_ID=g\n    - CONNECT_BOOTSTRAP_SERVERS=x:1\n    - CONNECT_CONFIG_STORAGE_TOPIC=c\n  b: {extends: a, deploy: {replicas: 2}}",
        "apiVersion: v1\nkind: List\nitems:\n- {kind: KafkaConnect, spec: {groupId: g, config: {a: b}}}\n- {kind: ConfigMap, metadata: {name: m}, data: {A: b}}\n- {kind: Deployment, spec: {replicas: 2, template: {spec: {containers: [{envFrom: [{configMapRef: {name: m}}], env: [{name: CONNECT_GROUP_ID, value: $(A)}]}]}}}}",
        "group.id=g\nconfig.storage.topic=c\nlisteners=https://[::1]:1,http://h:2",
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
