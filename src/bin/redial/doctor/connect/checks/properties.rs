//! Properties that don't do what they seem to.

use redial::config::removed_property;
use redial::doctor::Severity;

use super::super::host::is_host;
use super::super::settings::{Settings, Value};
use super::super::worker::Worker;
use super::topics::{ROLES, is_topic};
use super::{Finding, shown};

/// What a task's client needs too if the worker does. Within a row, any one will do.
const CREDENTIALS: [(&str, &[&str]); 4] = [
    ("SASL", &["sasl.mechanism"]),
    ("SASL", &["sasl.jaas.config"]),
    (
        "SSL",
        &["ssl.truststore.location", "ssl.truststore.certificates"],
    ),
    ("SSL", &["ssl.keystore.location", "ssl.keystore.key"]),
];

const CLIENTS: [&str; 2] = ["producer.", "consumer."];
const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

/// Values that the other checks need, and would otherwise pass over in silence.
pub fn invalid(worker: &Worker) -> impl Iterator<Item = Finding> {
    worker.settings.iter().filter_map(|(name, value)| {
        let text = value.known().filter(|text| !text.is_empty())?;
        let is_quoted = text.starts_with(['"', '\'']);
        let expected = match name {
            "bootstrap.servers" if is_quoted => "a list of host:port",
            "rest.advertised.host.name" if !is_host(text) => {
                "a host name or IP address, without a scheme or port"
            }
            "rest.advertised.port" if text.parse::<u16>().is_err() => "a port number",
            "security.protocol" if !PROTOCOLS.contains(&text.to_ascii_uppercase().as_str()) => {
                "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
            }
            _ if ROLES.contains(&name) && !is_topic(text) => {
                "a topic name, of letters, digits, `.`, `_` and `-`"
            }
            _ => return None,
        };
        let problem = format!("{name} can't be {}", shown(text));
        let hint = if is_quoted {
            " Leave out the quotes, which the worker takes as part of the value."
        } else {
            ""
        };
        Some(worker.finding(
            "connect-invalid-value",
            Severity::Error,
            &value.place,
            &problem,
            format!("Set it to {expected}.{hint}"),
        ))
    })
}

pub fn removed(worker: &Worker) -> impl Iterator<Item = Finding> {
    worker.settings.iter().filter_map(|(name, value)| {
        let (problem, fix) =
            removed_converter(name, value).or_else(|| removed_lookup(name, value))?;
        Some(worker.finding(
            "removed-property",
            Severity::Warning,
            &value.place,
            &problem,
            fix,
        ))
    })
}

fn removed_converter(name: &str, value: &Value) -> Option<(String, &'static str)> {
    let advice = removed_property(name, value.known().unwrap_or_default())?;
    let fix = if Some(&advice) == removed_property(name, "").as_ref() {
        "Delete the property."
    } else {
        "Before an upgrade to 3.0 or later, migrate the config, offset and status topics to schemaless JSON. Then delete the property."
    };
    Some((format!("{name} {advice}"), fix))
}

fn removed_lookup(name: &str, value: &Value) -> Option<(String, &'static str)> {
    let client = name.strip_suffix("client.dns.lookup")?;
    let applies = ["", "producer.", "consumer.", "admin."].contains(&client)
        && value.known()?.eq_ignore_ascii_case("default");
    let fix = "Delete the property, or set it to use_all_dns_ips.";
    applies.then(|| {
        (
            format!("{name}=default was removed in Kafka 3.0, and Java workers reject it"),
            fix,
        )
    })
}

/// A task's producer and consumer get only `bootstrap.servers` from the worker. Its admin client gets all.
pub fn security_not_inherited(worker: &Worker) -> Option<Finding> {
    let settings = &worker.settings;
    let protocol = protocol_of(settings, "")?;
    if !PROTOCOLS.contains(&protocol.as_str()) {
        return None;
    }
    let [producer, consumer] = CLIENTS.map(|client| missing(settings, client, &protocol));
    let tasks = match (producer.is_empty(), consumer.is_empty()) {
        (true, true) => return None,
        (false, true) => "source tasks",
        (true, false) => "sink tasks",
        (false, false) => "tasks",
    };
    let missing = [producer, consumer].concat();
    // Half a setup may be deliberate: a worker for sinks only, or a login for each connector.
    let protocols: Vec<_> = missing
        .iter()
        .filter(|it| it.ends_with("security.protocol"))
        .collect();
    let severity = if protocols.len() == CLIENTS.len() {
        Severity::Error
    } else {
        Severity::Warning
    };
    let conflicts: Vec<_> = protocols
        .iter()
        .filter_map(|name| Some(format!("{name} is {}", shown(settings.known(name)?))))
        .collect();
    let (problem, fix) = if conflicts.is_empty() {
        (
            format!(
                "the worker uses {protocol}, but its {tasks} don't inherit its security settings, so they can't connect unless each connector brings its own"
            ),
            "Repeat the worker's ssl.* and sasl.* settings with a prefix.",
        )
    } else {
        (
            format!(
                "the worker uses {protocol}, but {} for the same servers, and a listener has one protocol, so the worker and its {tasks} can't both connect",
                conflicts.join(" and ")
            ),
            "Give the worker and its tasks the same security settings, or give the tasks bootstrap.servers of their own.",
        )
    };
    let spelt: Vec<_> = missing.iter().map(|it| settings.spell(it)).collect();
    let fix = format!(
        "{fix} To match the worker, set at least {}.",
        spelt.join(", ")
    );
    let value = settings
        .get("security.protocol")
        .or_else(|| settings.get(protocols.first()?))?;
    Some(worker.finding(
        "connect-security-not-inherited",
        severity,
        &value.place,
        &problem,
        fix,
    ))
}

/// The protocol of the client whose properties have `prefix`, if it can be known.
fn protocol_of(settings: &Settings, prefix: &str) -> Option<String> {
    let name = format!("{prefix}security.protocol");
    let default = settings.lacks(&name).then_some("PLAINTEXT");
    default
        .or(settings.known(&name))
        .map(str::to_ascii_uppercase)
}

/// The properties that `client` must be given to connect as the worker does.
fn missing(settings: &Settings, client: &str, protocol: &str) -> Vec<String> {
    let prefixed = |name: &str| format!("{client}{name}");
    let own_servers = prefixed("bootstrap.servers");
    let repeats_servers = settings
        .known(&own_servers)
        .is_some_and(|it| Some(it) == settings.known("bootstrap.servers"));
    if !settings.lacks(&own_servers) && !repeats_servers {
        return Vec::new();
    }
    let differs = protocol_of(settings, client).is_some_and(|own| own != protocol);
    let credentials = CREDENTIALS.iter().filter_map(|(layer, names)| {
        let used = names.iter().find(|name| settings.get(name).is_some())?;
        let is_missing =
            protocol.contains(layer) && names.iter().all(|name| settings.lacks(&prefixed(name)));
        is_missing.then(|| prefixed(used))
    });
    differs
        .then(|| prefixed("security.protocol"))
        .into_iter()
        .chain(credentials)
        .collect()
}
