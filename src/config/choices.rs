//! Settings that take one of a few names.

use std::fmt;

/// An enum whose variants are written as names.
pub(super) trait Choice: Copy + PartialEq + fmt::Display + Sync + 'static {
    /// Each variant under its Java name, then under other spellings.
    const SPELLINGS: &'static [(Self, &'static [&'static str])];
}

macro_rules! choices {
    ($(
        $(#[$doc:meta])*
        $choice:ident {
            $( $(#[$variant_doc:meta])* $variant:ident = $name:literal $(| $alias:literal)*, )+
        }
    )+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $choice {
            $( $(#[$variant_doc])* $variant, )+
        }

        impl $choice {
            /// The value as it is written in a properties file.
            pub fn as_str(self) -> &'static str {
                match self {
                    $( Self::$variant => $name, )+
                }
            }
        }

        impl Choice for $choice {
            const SPELLINGS: &'static [(Self, &'static [&'static str])] =
                &[$( (Self::$variant, &[$name $(, $alias)*]), )+];
        }

        impl fmt::Display for $choice {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    )+};
}

choices! {
    /// Which of a name's addresses are used.
    DnsLookup {
        /// All of them, in DNS order.
        UseAllDnsIps = "use_all_dns_ips",
        /// Only the first, even when it is dead. Kafka spells this `default`, though it no longer is.
        FirstOnly = "default",
        /// All of them, and each bootstrap address takes its reverse name.
        ResolveCanonicalBootstrapServersOnly = "resolve_canonical_bootstrap_servers_only",
    }

    /// What turns names into addresses.
    DnsResolver {
        /// The client's own resolver, which sees TTLs.
        Builtin = "builtin",
        /// The operating system's resolver.
        System = "system",
    }

    /// What happens when no known broker answers.
    RecoveryStrategy {
        /// The bootstrap names are resolved and dialled again.
        Rebootstrap = "rebootstrap",
        /// Only the known brokers are tried.
        None = "none",
    }

    /// What happens when only another cluster answers at the bootstrap names.
    ClusterChange {
        /// Requests fail, naming both cluster ids.
        Fail = "fail",
        /// The client moves to the new cluster.
        Follow = "follow",
    }

    /// Whether connections are encrypted, authenticated, or both.
    SecurityProtocol {
        /// Neither TLS nor SASL.
        Plaintext = "PLAINTEXT",
        /// TLS.
        Ssl = "SSL",
        /// SASL without TLS.
        SaslPlaintext = "SASL_PLAINTEXT",
        /// SASL over TLS.
        SaslSsl = "SASL_SSL",
    }

    /// A version of TLS.
    TlsVersion {
        /// TLS 1.2.
        Tls12 = "TLSv1.2",
        /// TLS 1.3.
        Tls13 = "TLSv1.3",
    }

    /// How the client proves who it is.
    SaslMechanism {
        /// A user name and a password, sent as they are.
        Plain = "PLAIN",
        /// A user name and proof of a password, with SHA-256.
        ScramSha256 = "SCRAM-SHA-256",
        /// A user name and proof of a password, with SHA-512.
        ScramSha512 = "SCRAM-SHA-512",
        /// A bearer token.
        OAuthBearer = "OAUTHBEARER",
        /// Kerberos. Needs the `kerberos` feature.
        Gssapi = "GSSAPI",
        /// A request signed with AWS credentials, for Amazon MSK. Needs the `msk-iam` feature.
        AwsMskIam = "AWS_MSK_IAM",
    }

    /// How an OAUTHBEARER token is got.
    TokenMethod {
        /// From whichever is set: a provider, an endpoint or a file.
        Default = "default",
        /// The same, under librdkafka's name for an endpoint.
        Oidc = "oidc",
        /// By signing with AWS credentials, for Amazon MSK. Needs the `msk-iam` feature.
        AwsMskIam = "aws_msk_iam",
    }

    /// Who must have a record before it counts as delivered.
    Acks {
        /// Nobody: it has been written to the socket.
        None = "0",
        /// The partition's leader.
        Leader = "1",
        /// Every in-sync replica.
        All = "all" | "-1",
    }

    /// The codec of a record batch.
    Compression {
        /// No compression.
        None = "none",
        /// gzip.
        Gzip = "gzip",
        /// Snappy.
        Snappy = "snappy",
        /// LZ4.
        Lz4 = "lz4",
        /// Zstandard.
        Zstd = "zstd",
    }

    /// The hash that maps a key to a partition.
    Partitioner {
        /// As the Java client does.
        Murmur2 = "murmur2" | "murmur2_random",
        /// As librdkafka does by default.
        Crc32 = "crc32" | "consistent_random" | "consistent",
    }

    /// How the members of a consumer group share its partitions out.
    GroupProtocol {
        /// One member assigns for all, and everyone stops for a rebalance.
        Classic = "classic",
        /// The broker assigns, step by step (KIP-848). Needs Kafka 4.0.
        Consumer = "consumer",
    }

    /// A way to assign partitions under [`GroupProtocol::Classic`].
    Assignor {
        /// Each member gets a contiguous range of each topic.
        Range = "range" | "org.apache.kafka.clients.consumer.RangeAssignor",
        /// Partitions are dealt out in turn.
        RoundRobin = "roundrobin" | "org.apache.kafka.clients.consumer.RoundRobinAssignor",
        /// Shares are even, and as few partitions as possible move. If it is the only one offered,
        /// the others are read on during a rebalance.
        CooperativeSticky = "cooperative-sticky" | "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
    }

    /// Where reading starts when there is no valid offset.
    OffsetReset {
        /// At the oldest record.
        Earliest = "earliest" | "smallest" | "beginning",
        /// After the newest record.
        Latest = "latest" | "largest" | "end",
        /// Nowhere: it is an error.
        None = "none" | "error",
    }

    /// Which records of transactions are read.
    IsolationLevel {
        /// All, even those of open and aborted transactions.
        ReadUncommitted = "read_uncommitted",
        /// Only those of committed transactions.
        ReadCommitted = "read_committed",
    }
}

impl SecurityProtocol {
    /// Whether connections are encrypted.
    pub fn uses_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    /// Whether connections are authenticated with SASL.
    pub fn uses_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// The variant spelt `text`, in any case.
pub(super) fn choose<C: Choice>(text: &str) -> Option<C> {
    C::SPELLINGS
        .iter()
        .find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(text)))
        .map(|(choice, _)| *choice)
}
