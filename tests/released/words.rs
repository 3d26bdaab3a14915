//! The words that scripts and dashboards match on, in JSON and in the labels of metrics.
//!
//! `tests/doctor/connect` asserts the codes of `doctor connect`.

use redial::diagnostics::{FailoverReason, Outcome, Stage};
use redial::doctor::{Code, Severity};

macro_rules! assert_words {
    ($type:ident: $($variant:ident $word:literal,)+) => {
        $(assert_eq!($type::$variant.as_str(), $word);)+
    };
}

#[test]
fn attempts_and_failovers() {
    assert_words! { Stage:
        Dns "dns", Tcp "tcp", Tls "tls", Handshake "handshake", Auth "auth", Metadata "metadata",
    }
    assert_words! { Outcome:
        Connected "connected", Refused "refused", Unreachable "unreachable", Timeout "timeout",
        Outrun "outrun", Spare "spare", Closed "closed", NotKafka "not-kafka",
        Unresolved "unresolved", Tls "tls", Auth "auth", WrongCluster "wrong-cluster",
    }
    assert_words! { FailoverReason:
        PathDead "path-dead", AddressHung "address-hung", AddressWithdrawn "address-withdrawn",
        BrokerMoved "broker-moved", WrongBroker "wrong-broker",
    }
}

#[test]
fn findings() {
    assert_words! { Code:
        DnsNxdomain "dns-nxdomain", DnsNoAnswer "dns-no-answer", DnsDisagreement "dns-disagreement",
        AddressRefused "address-refused", AddressUnreachable "address-unreachable",
        AddressSilent "address-silent", AddressMute "address-mute", AddressClosed "address-closed",
        NotKafka "not-kafka", TlsRequired "tls-required", TlsUnexpected "tls-unexpected",
        TlsCertificate "tls-certificate", TlsHandshake "tls-handshake", TlsExpiring "tls-expiring",
        SaslRequired "sasl-required", SaslUnexpected "sasl-unexpected",
        SaslRejected "sasl-rejected", AdvertisedUnresolvable "advertised-unresolvable",
        AdvertisedLoopback "advertised-loopback", AdvertisedDuplicate "advertised-duplicate",
        AdvertisedMissing "advertised-missing", BrokerMismatch "broker-mismatch",
        ClusterMismatch "cluster-mismatch", Incomplete "incomplete",
    }
    assert_eq!(
        [Severity::Info, Severity::Warning, Severity::Error].map(|it| it.to_string()),
        ["info", "warning", "error"]
    );
}
