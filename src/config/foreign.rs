//! Settings that other Kafka software has and this client doesn't, and what becomes of each.

use super::text::{has_placeholder, list_items, unquote};
use super::{Role, table};

/// What to do with a name that is not in the table.
pub(super) enum Verdict {
    /// It changes nothing that matters here.
    Accept,
    /// It asks for this value of this setting of ours.
    Means(&'static str, &'static str),
    Warn(String),
    Refuse(String),
    Unknown,
}

/// A setting that can't be honoured and mustn't be ignored, unless its value is harmless.
struct Refusal {
    names: &'static [&'static str],
    /// Values, or last parts of class names, that ask for what the client does anyway.
    harmless: &'static [&'static str],
    reason: &'static str,
    /// The only role that would use it. `None` if every connection would.
    role: Option<Role>,
}

/// The class with which Java's client makes OAUTHBEARER tokens for Amazon MSK.
const IAM_TOKEN_HANDLER: &str = "IAMOAuthBearerLoginCallbackHandler";

const REFUSALS: &[Refusal] = &[
    Refusal {
        names: &["partitioner.class"],
        harmless: &["DefaultPartitioner"],
        reason: "a Java class can't be run, so records would go to other partitions",
        role: Some(Role::Producer),
    },
    Refusal {
        names: &["partitioner.ignore.keys"],
        harmless: &["false"],
        reason: "a record's key always picks its partition, unless the record names one",
        role: Some(Role::Producer),
    },
    Refusal {
        names: &["enable.gapless.guarantee"],
        harmless: &["false"],
        reason: "a record that fails does not stop those after it",
        role: Some(Role::Producer),
    },
    Refusal {
        names: &["enable.ssl.certificate.verification"],
        harmless: &["true"],
        reason: "certificates are always verified; trust the issuer with ssl.ca.location",
        role: None,
    },
    Refusal {
        names: &["ssl.truststore.type", "ssl.keystore.type"],
        harmless: &["PEM", "PKCS12", "P12", "JKS"],
        reason: "no other kind of store can be read",
        role: None,
    },
    Refusal {
        names: &["ssl.protocol"],
        harmless: &["TLS", "SSL", "TLSv1.2", "TLSv1.3"],
        reason: "older versions of TLS are not supported",
        role: None,
    },
    Refusal {
        names: &[
            "ssl.crl.location",
            "ssl.engine.factory.class",
            "ssl.engine.location",
        ],
        harmless: &[],
        reason: "revocation lists and TLS engines need a rustls::ClientConfig, passed in code",
        role: None,
    },
    Refusal {
        names: &[
            "sasl.login.callback.handler.class",
            "sasl.client.callback.handler.class",
            "sasl.login.class",
        ],
        harmless: &[
            "OAuthBearerLoginCallbackHandler",
            "JaasClientOauthLoginCallbackHandler",
            "IAMClientCallbackHandler",
            IAM_TOKEN_HANDLER,
        ],
        reason: "a Java class can't be run; use sasl.oauthbearer.token.file or a TokenProvider",
        role: None,
    },
    Refusal {
        names: &["enable.sasl.oauthbearer.unsecure.jwt"],
        harmless: &["false"],
        reason: "tokens are never made up; use sasl.oauthbearer.token.file or a TokenProvider",
        role: None,
    },
];

/// Settings whose absence a user might notice, and what happens instead.
const NOTICEABLE: &[(&str, &str)] = &[
    ("auto.commit.enable", "use enable.auto.commit"),
    ("bootstrap.controllers", "only brokers are spoken to"),
    ("config.providers", "`${...}` in a value is not filled in"),
    ("interceptor.classes", "a Java class can't be run"),
    ("plugin.library.paths", "plugins can't be loaded"),
    ("queue.buffering.max.kbytes", "use buffer.memory, in bytes"),
    ("queued.max.messages.kbytes", "use fetch.buffer.bytes"),
    ("ssl.cipher.suites", "rustls's cipher suites are offered"),
    ("ssl.curves.list", "rustls's groups are offered"),
    ("ssl.sigalgs.list", "rustls's signature schemes are offered"),
    ("topic.blacklist", "no topic is hidden"),
];

/// Settings that have no effect here. A final `*` stands for any ending.
///
/// In turn: Java's, librdkafka's, those of serializers and Streams, and a Connect worker's.
const NO_EFFECT: &str = "
    allow.auto.create.topics auto.include.jmx.reporter bootstrap.resolve.timeout.ms
    buffer.memory.allocation.strategy compression.gzip.level compression.lz4.level
    compression.zstd.level config.providers.* enable.metrics.push exclude.internal.topics
    internal.throw.on.fetch.stable.offset.unsupported key.deserializer* key.serializer*
    metadata.max.idle.ms metric.reporters metrics.* partitioner.adaptive.partitioning.enable
    partitioner.availability.timeout.ms partitioner.rack.aware sasl.kerberos.* sasl.login.*
    sasl.oauthbearer.* security.providers share.* ssl.keymanager.algorithm ssl.provider
    ssl.secure.random.implementation ssl.trustmanager.algorithm
    transaction.two.phase.commit.enable value.deserializer* value.serializer*

    api.version.* batch.num.messages broker.address.family broker.address.ttl
    broker.version.fallback builtin.features compression.level consume.callback.max.messages
    coordinator.query.interval.ms debug delivery.report.only.error enable.partition.eof
    enable.random.seed enabled_events fetch.error.backoff.ms fetch.queue.backoff.ms
    group.protocol.type internal.termination.signal log.connection.close log.queue log.thread.name
    log_level message.copy.max.bytes offset.store.* produce.offset.report
    queue.buffering.backpressure.threshold queue.buffering.max.messages queued.min.messages
    queuing.strategy reconnect.backoff.jitter.ms socket.blocking.max.ms socket.keepalive.enable
    socket.max.fails socket.nagle.disable ssl.ca.certificate.stores ssl.engine.id ssl.providers
    statistics.interval.ms sticky.partitioning.linger.ms topic.metadata.*

    application.id auto.register.schemas basic.auth.* bearer.auth.* schema.registry.*
    specific.avro.reader use.latest.version

    admin.* config.storage.* connect.protocol connector.client.config.override.policy consumer.*
    exactly.once.source.support header.converter* key.converter* listeners listeners.*
    offset.flush.* offset.storage.* plugin.discovery plugin.path producer.* rebalance.timeout.ms
    rest.* scheduled.rebalance.max.delay.ms status.storage.* task.shutdown.graceful.timeout.ms
    topic.creation.enable topic.tracking.* value.converter* worker.sync.timeout.ms
";

/// What applications call a setting when they make up a name for it.
const NICKNAMES: &[(&str, &[&str])] = &[
    (
        "bootstrap.servers",
        &["bootstrap", "broker", "brokers", "hosts", "servers", "url"],
    ),
    ("group.id", &["consumer.group", "group"]),
    ("sasl.password", &["api.secret", "password"]),
    ("sasl.username", &["api.key", "user", "username"]),
];

pub(super) fn judge(name: &str, value: &str) -> Verdict {
    let value = unquote(value);
    if let Some(refusal) = refusal(name) {
        return refusal.judge(value);
    }
    if let Some(message) = removed_property(name, value) {
        return Verdict::Warn(message);
    }
    if let Some((_, instead)) = NOTICEABLE.iter().find(|(known, _)| *known == name) {
        return match value {
            "" => Verdict::Accept,
            _ => Verdict::Warn(format!("is ignored; {instead}")),
        };
    }
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    };
    // A slip in a real setting must not pass for one of a family that has no effect.
    let is_slip = || {
        table::rows()
            .flat_map(table::Row::names)
            .any(|known| distance(known, name) <= 2)
    };
    match NO_EFFECT
        .split_whitespace()
        .find(|pattern| matches(pattern))
    {
        Some(pattern) if pattern == name || !is_slip() => Verdict::Accept,
        _ => Verdict::Unknown,
    }
}

fn refusal(name: &str) -> Option<&'static Refusal> {
    REFUSALS.iter().find(|it| it.names.contains(&name))
}

/// The only role that would use `name`, if that is a setting which may be refused.
pub(super) fn role(name: &str) -> Option<Role> {
    refusal(name)?.role
}

/// Whether another client takes `value`, which our setting `name` doesn't, so that it is no slip.
pub(super) fn takes(name: &str, value: &str) -> bool {
    let value = unquote(value).to_ascii_lowercase();
    match name {
        "partitioner" => ["random", "fnv1a", "fnv1a_random"].contains(&&*value),
        "compression.type" => value == "inherit",
        // A program without transactions may share the file, and never looks at these.
        "transactional.id" | "transaction.timeout.ms" => true,
        "auto.offset.reset" => value.starts_with("by_duration:"),
        // Any class may be an assignor.
        "partition.assignment.strategy" => {
            list_items(&value).next().is_some() && !has_placeholder(&value)
        }
        _ => false,
    }
}

/// Whether a release took any value for `name`, so that a bad one may not stop a file from loading.
pub(super) fn took_any_value(name: &str) -> bool {
    [
        "https.ca.location",
        "https.ca.pem",
        "sasl.oauthbearer.method",
        "sasl.oauthbearer.header.urlencode",
    ]
    .contains(&name)
}

/// Whether `name` is a setting of any Kafka software that we know, or of a broker's usual listeners.
pub(super) fn is_known(name: &str) -> bool {
    let listener = name
        .strip_prefix("listener.name.")
        .and_then(|rest| rest.split('.').next());
    matches!(listener, Some("sasl_plaintext" | "sasl_ssl"))
        || table::find(name).is_some()
        || !matches!(judge(name, ""), Verdict::Unknown)
}

impl Refusal {
    fn judge(&self, value: &str) -> Verdict {
        let class = value.rsplit('.').next().unwrap_or(value);
        let matches = |ok: &&str| ok.eq_ignore_ascii_case(value) || *ok == class;
        if value.is_empty() || self.harmless.iter().any(matches) {
            return match class {
                IAM_TOKEN_HANDLER => Verdict::Means("sasl.oauthbearer.method", "aws_msk_iam"),
                _ => Verdict::Accept,
            };
        }
        Verdict::Refuse(match self.harmless {
            [] => format!("can't be honoured: {}", self.reason),
            harmless => format!(
                "can only be {}: {}",
                table::alternatives(harmless),
                self.reason
            ),
        })
    }
}

/// What to say, after its name, about a Kafka Connect property that Kafka has removed.
/// It serves the `redial` command, and is no part of the API.
///
/// ```
/// let advice = redial::config::removed_property("internal.key.converter", "AvroConverter");
/// assert!(advice.unwrap().contains("migrate"));
/// ```
pub fn removed_property(name: &str, value: &str) -> Option<String> {
    let option = name
        .strip_prefix("internal.key.converter")
        .or_else(|| name.strip_prefix("internal.value.converter"))
        .filter(|option| option.is_empty() || option.starts_with('.'))?;
    let value = unquote(value);
    let changes_format = match option {
        _ if value.is_empty() || has_placeholder(value) => false,
        "" => ![
            "org.apache.kafka.connect.json.JsonConverter",
            "JsonConverter",
        ]
        .contains(&value),
        ".schemas.enable" => value.eq_ignore_ascii_case("true"),
        _ => false,
    };
    let advice = if changes_format {
        "Connect now keeps its internal topics as schemaless JSON, so migrate them before an upgrade"
    } else {
        "delete it"
    };
    Some(format!("was removed in Kafka 3.0 and is ignored; {advice}"))
}

/// The known name that `name` was most likely meant to be.
pub(super) fn suggest(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase().replace(['_', '-'], ".");
    if let Some((known, _)) = NICKNAMES
        .iter()
        .find(|(_, nicknames)| nicknames.contains(&&*name))
    {
        return Some(known);
    }
    let ours = || table::rows().flat_map(table::Row::names);
    let others = REFUSALS
        .iter()
        .flat_map(|refusal| refusal.names.iter().copied());
    let no_effect = NO_EFFECT
        .split_whitespace()
        .map(|pattern| pattern.trim_end_matches('*'));
    let nearest = ours()
        .chain(others)
        .chain(no_effect.filter(|known| !known.ends_with('.')))
        .map(|known| (distance(known, &name), known))
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, known)| *distance <= (known.len() / 4).clamp(1, 4));
    // As in `spring.kafka.bootstrap-servers`, or `linger` without its unit.
    let wraps = |known: &&str| {
        name.strip_suffix(known)
            .is_some_and(|start| start.ends_with('.'))
            || known.strip_suffix(".ms") == Some(&name)
    };
    nearest
        .map(|(_, known)| known)
        .or_else(|| ours().find(wraps))
}

/// The number of slips between two names, unless their lengths show them to be far apart.
fn distance(a: &str, b: &str) -> usize {
    match a.len().abs_diff(b.len()) {
        0..=4 => strsim::osa_distance(a, b),
        _ => usize::MAX,
    }
}
