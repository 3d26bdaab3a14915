//! `redial doctor connect`.

mod advertised;
mod compose;
mod input;
mod kubernetes;
mod projects;
mod properties;
mod topics;

use crate::command::{Folder, Run};

const LOOPBACK: &str = "error connect-advertised-loopback";
const LOOPBACK_ALONE: &str = "warning connect-advertised-loopback";
const UNRESOLVABLE: &str = "error connect-advertised-unresolvable";
const MAYBE_UNRESOLVABLE: &str = "warning connect-advertised-unresolvable";
const DUPLICATE: &str = "error connect-advertised-duplicate";
const SHARED_TOPICS: &str = "error connect-shared-topics";
const REMOVED: &str = "warning removed-property";

/// Five lines of a sound worker.
const WORKER: &str = "\
bootstrap.servers=k1:9092,k2:9092
group.id=blue
config.storage.topic=configs
offset.storage.topic=offsets
status.storage.topic=status
";

/// Ten lines, with a broker and the settings of a sound worker as `*worker`.
const COMPOSE: &str = "\
x-worker: &worker
  CONNECT_BOOTSTRAP_SERVERS: kafka:9092
  CONNECT_GROUP_ID: blue
  CONNECT_CONFIG_STORAGE_TOPIC: configs
  CONNECT_OFFSET_STORAGE_TOPIC: offsets
  CONNECT_STATUS_STORAGE_TOPIC: status
services:
  kafka:
    image: apache/kafka
    environment: {KAFKA_NODE_ID: 1, CONNECT_TIMEOUT: 5}
";

/// A properties file for each worker, named `1`, `2` and so on: `WORKER` and then its own lines.
fn worker_files(own_lines: &[&str]) -> (Folder, String) {
    let (mut folder, mut names) = (Folder::new(), String::new());
    for (number, lines) in (1..).zip(own_lines) {
        folder = folder.file(
            &format!("{number}.properties"),
            format!("{WORKER}{lines}\n"),
        );
        names += &format!(" {number}.properties");
    }
    (folder, names)
}

fn workers(own_lines: &[&str]) -> Run {
    let (folder, names) = worker_files(own_lines);
    folder.connect(&names)
}

/// One line: a service with `*worker`, which advertises `host` and has the given other keys.
fn service(name: &str, host: &str, keys: &str) -> String {
    format!(
        "  {name}: {{environment: {{<<: *worker, CONNECT_REST_ADVERTISED_HOST_NAME: '{host}'}}, {keys}}}\n"
    )
}

fn compose_file(services: &[String]) -> Folder {
    Folder::new().file("compose.yaml", format!("{COMPOSE}{}", services.concat()))
}

fn compose(services: &[String]) -> Run {
    compose_file(services).connect("compose.yaml")
}
