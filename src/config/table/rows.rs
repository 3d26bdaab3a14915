//! Every setting: its help, its name and aliases, its field and its kind.

use super::fields::{
    BootstrapServers, BrokerAddressMap, Idempotence, JaasLine, Mechanism, Proxy, TokenSource, Typed,
};
use super::kinds::{
    Flag, Millis, NameServers, Number, Or, OrEndless, Text, one_of, optional, some_of,
};
use super::security_kinds::{Extensions, NameCheck, Password, Path, Store};
use super::{Row, Section};

/// What a buffer may hold: a tebibyte, or what a semaphore can count if that is less.
const MAX_BUFFER: u64 = if usize::BITS < 64 {
    usize::MAX as u64 >> 3
} else {
    1 << 40
};

macro_rules! field {
    ($custom:ident) => {
        &$custom
    };
    ($($path:ident).+, $kind:expr) => {
        &Typed {
            kind: $kind,
            get: |config| &config.$($path).+,
            get_mut: |config| &mut config.$($path).+,
        }
    };
}

macro_rules! table {
    ($($title:literal {$(
        $(#[doc = $help:literal])+
        $name:literal $(| $alias:literal)* => $($path:ident).+ $(: $kind:expr)?;
    )+})+) => {
        pub(in crate::config) static SECTIONS: &[Section] = &[$(Section {
            title: $title,
            rows: &[$(Row {
                name: $name,
                aliases: &[$($alias),*],
                help: concat!($($help),+),
                field: field!($($path).+ $(, $kind)?),
            }),+],
        }),+];
    };
}

table! {
    "Cluster" {
        /// Where the cluster is first looked for, in order. The port defaults to 9092.
        "bootstrap.servers" | "metadata.broker.list" => BootstrapServers;
        /// The name that brokers use for this client in logs and quotas.
        "client.id" => client_id: Text;
        /// The only cluster to talk to. Unset, it is the first that answers.
        "cluster.id" => cluster_id: optional(Text);
        /// What happens when only another cluster answers at the bootstrap names.
        "cluster.change" => cluster_change: one_of();
        /// Whether each new connection is checked to lead to the right cluster and broker.
        "metadata.cluster.check.enable" => metadata_cluster_check_enable: Flag;
        /// The age at which metadata is fetched again.
        "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms"
            => metadata_max_age: OrEndless(Millis(0), "-1");
        /// Whether the bootstrap names are tried again when no known broker answers.
        "metadata.recovery.strategy" => metadata_recovery_strategy: one_of();
        /// The longest time without metadata before the bootstrap names are tried again.
        "metadata.recovery.rebootstrap.trigger.ms"
            => metadata_recovery_rebootstrap_trigger: Millis(0);
    }

    "DNS" {
        /// Which of a name's addresses are used. `default` takes only the first, even when it is
        /// dead.
        "client.dns.lookup" => client_dns_lookup: one_of();
        /// What turns names into addresses. The default is `system` on macOS and Windows.
        "dns.resolver" => dns_resolver: one_of();
        /// The name servers to ask, in place of the system's.
        "dns.servers" => dns_servers: NameServers;
        /// How long one lookup may take.
        "dns.timeout.ms" => dns_timeout: Millis(1);
        /// How long the last good answer serves while DNS is failing.
        "dns.stale.max.ms" => dns_stale_max: Millis(0);
        /// The most addresses that one name may have. A longer answer fails the lookup.
        "dns.max.addresses" => dns_max_addresses: Number::between(1, 65_536);
    }

    "Connections" {
        /// Where to dial in place of a broker's or a bootstrap server's name. TLS and logins still
        /// use that name.
        "broker.address.map" => BrokerAddressMap;
        /// A SOCKS5 or HTTP proxy to dial through. Only `socks5` resolves brokers' names here.
        "proxy.url" => Proxy;
        /// How long an attempt may make no progress before the next address is tried beside it.
        /// `off` dials one at a time.
        "dial.stagger.ms" => dial_stagger: Or(Millis(0), &["off"]);
        /// How long one address has to become a ready connection.
        "socket.connection.setup.timeout.ms" => socket_connection_setup_timeout: Millis(1);
        /// What that time may grow to after failures.
        "socket.connection.setup.timeout.max.ms" => socket_connection_setup_timeout_max: Millis(1);
        /// The pause after a failed round of dialling.
        "reconnect.backoff.ms" => reconnect_backoff: Millis(0);
        /// What that pause may grow to.
        "reconnect.backoff.max.ms" => reconnect_backoff_max: Millis(0);
        /// The pause before a failed request is sent again.
        "retry.backoff.ms" => retry_backoff: Millis(0);
        /// What that pause may grow to.
        "retry.backoff.max.ms" => retry_backoff_max: Millis(0);
        /// How long a request waits for its reply.
        "request.timeout.ms" | "socket.timeout.ms" => request_timeout: Millis(1);
        /// How long a connection may make no progress before its path is checked. Left unset, requests that are safe to repeat leave a failing path sooner.
        "liveness.suspect.ms" => liveness_suspect: Or(Millis(1), &["off"]);
        /// Whether a path is probed with the first bytes of the next frame. Turn it off for a proxy that can't wait for the rest.
        "liveness.probe.bytes.enable" => liveness_probe_bytes_enable: Flag;
        /// How long an unused connection stays open.
        "connections.max.idle.ms" => connections_max_idle: Or(Millis(1), &["-1", "0", "off"]);
        /// The most unanswered requests on one connection.
        "max.in.flight.requests.per.connection" | "max.in.flight"
            => max_in_flight_requests_per_connection: Number::between(1, 1_000_000);
        /// The socket's send buffer. `-1` lets the operating system tune it.
        "send.buffer.bytes" | "socket.send.buffer.bytes"
            => send_buffer_bytes: Or(Number::at_least(1), &["-1", "0"]);
        /// The socket's receive buffer. `-1` lets the operating system tune it.
        "receive.buffer.bytes" | "socket.receive.buffer.bytes"
            => receive_buffer_bytes: Or(Number::at_least(1), &["-1", "0"]);
    }

    "Limits" {
        /// The largest reply, as it arrives.
        "limit.frame.bytes" | "receive.message.max.bytes" => limits.frame_bytes: Number::at_least(1);
        /// The most memory that one decoded reply may take.
        "limit.decoded.bytes" => limits.decoded_bytes: Number::between(1, MAX_BUFFER);
        /// The largest record batch, once decompressed.
        "limit.decompressed.bytes" => limits.decompressed_bytes: Number::at_least(1);
    }

    "Security" {
        /// Whether connections use TLS, SASL or both.
        "security.protocol" => security.protocol: one_of();
        /// The certificate authorities to trust, as PEM, PKCS#12 or JKS. Unset, they are the
        /// system's.
        "ssl.truststore.location" | "ssl.ca.location" => security.ssl_truststore: Store::File;
        /// The certificate authorities to trust, in place of a file.
        "ssl.truststore.certificates" | "ssl.ca.pem" => security.ssl_truststore: Store::Pem;
        /// The trust store's password.
        "ssl.truststore.password" => security.ssl_truststore_password: optional(Password);
        /// The client's certificate chain, and its key unless that is given apart, as PEM, PKCS#12
        /// or JKS.
        "ssl.keystore.location" | "ssl.certificate.location" => security.ssl_keystore: Store::File;
        /// The client's certificate chain, in place of a file.
        "ssl.keystore.certificate.chain" | "ssl.certificate.pem"
            => security.ssl_keystore: Store::Pem;
        /// The key store's password.
        "ssl.keystore.password" => security.ssl_keystore_password: optional(Password);
        /// The client's private key, when it is apart from its certificate.
        "ssl.key.location" => security.ssl_key: Store::File;
        /// The client's private key, in place of a file.
        "ssl.keystore.key" | "ssl.key.pem" => security.ssl_key: Store::Pem;
        /// The private key's password.
        "ssl.key.password" => security.ssl_key_password: optional(Password);
        /// Whether a broker's certificate must name its host. The chain is checked either way.
        "ssl.endpoint.identification.algorithm" => security.ssl_verify_hostname: NameCheck;
        /// The versions of TLS to offer. Older ones are left out.
        "ssl.enabled.protocols" => security.ssl_enabled_protocols: some_of();
        /// How the client proves who it is. Unset, it is `GSSAPI` if there are settings for
        /// Kerberos and no user name.
        "sasl.mechanism" | "sasl.mechanisms" => Mechanism;
        /// Java's way to give `sasl.username`, `sasl.password`, `sasl.extensions`, and the settings
        /// below that name an option of it.
        "sasl.jaas.config" => JaasLine;
        /// The user name for PLAIN and SCRAM.
        "sasl.username" => security.sasl_username: optional(Text);
        /// The password for PLAIN and SCRAM.
        "sasl.password" => security.sasl_password: optional(Password);
        /// A file that holds the token for OAUTHBEARER, or an endpoint that issues tokens.
        "sasl.oauthbearer.token.file" | "sasl.oauthbearer.token.endpoint.url" => TokenSource;
        /// Names and values sent with the credentials.
        "sasl.extensions" | "sasl.oauthbearer.extensions" => security.sasl_extensions: Extensions;
    }

    "OAuth" {
        /// How a token is got. `default` and `oidc` both go by the URL or the file.
        "sasl.oauthbearer.method" => security.oauth.method: one_of();
        /// The client's name at the token endpoint. In JAAS, `clientId`.
        "sasl.oauthbearer.client.credentials.client.id" | "sasl.oauthbearer.client.id"
            => security.oauth.client_id: optional(Text);
        /// The client's password there. In JAAS, `clientSecret`.
        "sasl.oauthbearer.client.credentials.client.secret" | "sasl.oauthbearer.client.secret"
            => security.oauth.client_secret: optional(Password);
        /// The scopes to ask for, with spaces between them. In JAAS, `scope`.
        "sasl.oauthbearer.scope" => security.oauth.scope: optional(Text);
        /// Whether the id and the secret are form-encoded in the `Authorization` header.
        "sasl.oauthbearer.header.urlencode" => security.oauth.header_urlencode: Flag;
        /// The certificate authorities to trust for the token endpoint and for AWS. Unset, they are
        /// the system's. In JAAS, `ssl.truststore.location`.
        "https.ca.location" => security.oauth.https_ca: Store::File;
        /// The same, in place of a file. In JAAS, `ssl.truststore.certificates`.
        "https.ca.pem" => security.oauth.https_ca: Store::Pem;
        /// The password of that store. In JAAS, `ssl.truststore.password`.
        "https.ca.password" => security.oauth.https_ca_password: optional(Password);
    }

    "Amazon MSK" {
        /// The cluster's region. Unset, it is the one in the broker's name, or else that of
        /// `AWS_REGION` or the profile.
        "sasl.aws.region" => security.aws.region: optional(Text);
        /// The profile to take credentials from, in place of the chain. In JAAS, `awsProfileName`.
        "sasl.aws.profile" => security.aws.profile: optional(Text);
        /// A role to assume, unless `sasl.aws.profile` is set. In JAAS, `awsRoleArn`.
        "sasl.aws.role.arn" => security.aws.role_arn: optional(Text);
        /// The name of the session in that role. Unset, it is `redial`. In JAAS,
        /// `awsRoleSessionName`.
        "sasl.aws.role.session.name" => security.aws.role_session_name: optional(Text);
        /// The external id that the role asks for. In JAAS, `awsRoleExternalId`.
        "sasl.aws.role.external.id" => security.aws.role_external_id: optional(Text);
        /// The key to assume the role with, in place of the chain's. In JAAS, `awsRoleAccessKeyId`.
        "sasl.aws.role.access.key.id" => security.aws.role_access_key_id: optional(Password);
        /// That key's secret. In JAAS, `awsRoleSecretAccessKey`.
        "sasl.aws.role.secret.access.key" => security.aws.role_secret_access_key: optional(Password);
        /// That key's session token. In JAAS, `awsRoleSessionToken`.
        "sasl.aws.role.session.token" => security.aws.role_session_token: optional(Password);
        /// The region of the STS endpoint that grants the role. Unset, the global one does. In JAAS,
        /// `awsStsRegion`.
        "sasl.aws.sts.region" => security.aws.sts_region: optional(Text);
    }

    "Kerberos" {
        /// The first part of the brokers' principals. Unset, it is `kafka`. In JAAS, `serviceName`.
        "sasl.kerberos.service.name" => security.kerberos.service_name: optional(Text);
        /// The client's principal. Unset, it is that of the ticket cache. In JAAS, `principal`.
        "sasl.kerberos.principal" => security.kerberos.principal: optional(Text);
        /// A keytab to get tickets with. Unset, the ticket cache must have one. In JAAS, `keyTab`
        /// with `useKeyTab=true`.
        "sasl.kerberos.keytab" => security.kerberos.keytab: optional(Path);
    }

    "Producer" {
        /// Who must have a record before it counts as delivered: nobody, the leader, or every
        /// in-sync replica.
        "acks" | "request.required.acks" => producer.acks: one_of();
        /// Whether brokers discard resent batches. Unset, it is on unless `acks` or `retries`
        /// rules it out.
        "enable.idempotence" => Idempotence;
        /// How many times a batch may be sent again.
        "retries" | "message.send.max.retries" => producer.retries: Number::at_least(0);
        /// How long a batch waits for more records.
        "linger.ms" | "queue.buffering.max.ms" => producer.linger: Millis(0);
        /// The size in bytes at which a batch is full.
        "batch.size" => producer.batch_size: Number::at_least(0);
        /// How many bytes of undelivered records are held.
        "buffer.memory" => producer.buffer_memory: Number::between(1, MAX_BUFFER);
        /// How long a send waits for room in the buffer, and a record for a missing topic.
        "max.block.ms" => producer.max_block: Millis(0);
        /// The size in bytes of the largest request, and so of the largest record.
        "max.request.size" | "message.max.bytes" => producer.max_request_size: Number::at_least(1);
        /// How long a record may take to be delivered, with every retry.
        "delivery.timeout.ms" | "message.timeout.ms"
            => producer.delivery_timeout: OrEndless(Millis(1), "0");
        /// The codec for batches.
        "compression.type" | "compression.codec" => producer.compression_type: one_of();
        /// The hash that maps a key to a partition: Java's `murmur2`, or librdkafka's `crc32`
        /// (also written `consistent_random`).
        "partitioner" => producer.partitioner: one_of();
        /// A lasting name for a producer that writes in transactions. It stops any older one of
        /// the same name.
        "transactional.id" => producer.transactional_id: optional(Text);
        /// How long after its first write the broker aborts a transaction.
        "transaction.timeout.ms" => producer.transaction_timeout: Millis(1);
    }

    "Consumer" {
        /// The group to join and to commit offsets for.
        "group.id" => consumer.group_id: optional(Text);
        /// A lasting name for this member, so that a restart causes no rebalance.
        "group.instance.id" => consumer.group_instance_id: optional(Text);
        /// How the group shares its partitions out. `consumer` needs Kafka 4.0.
        "group.protocol" => consumer.group_protocol: one_of();
        /// The broker's assignor to ask for, under the `consumer` protocol.
        "group.remote.assignor" => consumer.group_remote_assignor: optional(Text);
        /// The assignors to offer under the `classic` protocol, best first. Java's class names
        /// work too, and other assignors are left out.
        "partition.assignment.strategy" => consumer.partition_assignment_strategy: some_of();
        /// How long the group keeps a silent member, under the `classic` protocol.
        "session.timeout.ms" => consumer.session_timeout: Millis(1);
        /// The time between heartbeats, under the `classic` protocol.
        "heartbeat.interval.ms" => consumer.heartbeat_interval: Millis(1);
        /// How long the application may go without polling before it leaves the group.
        "max.poll.interval.ms" => consumer.max_poll_interval: Millis(1);
        /// The most records that one poll returns.
        "max.poll.records" => consumer.max_poll_records: Number::at_least(1);
        /// Whether offsets are committed without being asked.
        "enable.auto.commit" => consumer.enable_auto_commit: Flag;
        /// Whether receiving a record is enough for a commit to cover it. If not, `acknowledge` or `store_offset` is.
        "enable.auto.offset.store" => consumer.enable_auto_offset_store: Flag;
        /// The time between automatic commits.
        "auto.commit.interval.ms" => consumer.auto_commit_interval: Millis(0);
        /// Where reading starts when there is no valid offset. With `none`, that is an error.
        "auto.offset.reset" => consumer.auto_offset_reset: one_of();
        /// This consumer's rack or zone. Brokers with a `replica.selector.class` then have it read from a replica there.
        "client.rack" => consumer.client_rack: optional(Text);
        /// Whether records of open and aborted transactions are read.
        "isolation.level" => consumer.isolation_level: one_of();
        /// Whether each batch's checksum is verified.
        "check.crcs" => consumer.check_crcs: Flag;
        /// How many bytes a broker waits for before it answers a fetch.
        "fetch.min.bytes" => consumer.fetch_min_bytes: Number::at_least(0);
        /// The longest that a broker waits for them.
        "fetch.max.wait.ms" | "fetch.wait.max.ms" => consumer.fetch_max_wait: Millis(0);
        /// The most bytes that one fetch asks for.
        "fetch.max.bytes" => consumer.fetch_max_bytes: Number::at_least(0);
        /// The most bytes that one fetch asks of one partition.
        "max.partition.fetch.bytes" | "fetch.message.max.bytes"
            => consumer.max_partition_fetch_bytes: Number::at_least(0);
        /// How many bytes are fetched ahead of the application.
        "fetch.buffer.bytes" => consumer.fetch_buffer_bytes: Number::between(1, MAX_BUFFER);
        /// How long a call such as a commit keeps trying.
        "default.api.timeout.ms" => consumer.default_api_timeout: Millis(1);
    }
}
