//! Names the failure of one attempt.

use super::{Code, Diagnosis};
use crate::config::SecurityProtocol::{self, Plaintext, SaslPlaintext, SaslSsl, Ssl};
use crate::config::{Config, SaslMechanism};
use crate::diagnostics::{Attempt, Cause, Origin, Outcome, Shortage, Stage};
use crate::security::{SecurityError, SecurityErrorKind};

/// `opposite` is an attempt at the same address with TLS turned the other way.
pub(super) fn diagnose(
    attempt: &Attempt,
    opposite: Option<&Attempt>,
    config: &Config,
) -> Option<Diagnosis> {
    let protocol = config.security.protocol;
    let (tls, sasl) = (protocol.uses_tls(), protocol.uses_sasl());
    Some(match attempt.cause.as_ref()? {
        Cause::TlsRequired => tls_required(sasl),
        Cause::ClosedAtOnce if !tls && opposite.is_some_and(speaks_tls) => tls_required(sasl),
        Cause::SaslRequired => sasl_required(tls),
        Cause::SaslUnexpected => mismatch(
            Code::SaslUnexpected,
            "the client uses SASL, and the listener does not",
            tls,
            false,
        ),
        Cause::Security(error) if error.kind() == SecurityErrorKind::NotTls => {
            without_tls(opposite, sasl)
        }
        Cause::Security(error) => security(error, config),
        cause @ Cause::Rejected { .. } => {
            Diagnosis::new(Code::SaslRejected, cause.to_string(), check_login(config))
        }
        cause @ Cause::WrongCluster { .. } => wrong_cluster(cause.to_string()),
        cause @ Cause::NoClusterId => Diagnosis::new(
            Code::ClusterMismatch,
            cause.to_string(),
            "Wait for the broker to finish starting. If it never reports an id, unset cluster.id.",
        ),
        Cause::LoginThrottled => Diagnosis::new(
            Code::AddressClosed,
            "the broker limits the rate of logins, and refuses this one with \"Too many connects\"",
            "Check again. If it lasts, raise reconnect.backoff.ms in the broker's clients, or use a larger broker.",
        ),
        Cause::Shortage(shortage) => local_shortage(*shortage),
        cause @ Cause::Paused(_) => {
            Diagnosis::new(Code::LocalFault, cause.to_string(), "Check again.")
        }
        Cause::WrongBroker { .. } => Diagnosis::new(
            Code::BrokerMismatch,
            "another broker of this cluster answers there",
            "Make each name in advertised.listeners lead to its own broker. A load balancer over several brokers is only for bootstrap.servers.",
        ),
        cause => transport(attempt, cause),
    })
}

fn check_login(config: &Config) -> &'static str {
    match config.sasl_mechanism() {
        _ if config.uses_iam() => {
            "Check sasl.mechanism, the region, and that the AWS identity may do kafka-cluster:Connect on this cluster."
        }
        SaslMechanism::OAuthBearer => {
            "Check sasl.mechanism, and that the token's issuer, audience and scope are those that the broker expects. The broker's log says what it found wrong."
        }
        SaslMechanism::Gssapi => {
            "Check sasl.mechanism and sasl.kerberos.service.name, and read the broker's log."
        }
        _ => {
            "Check sasl.mechanism and the credentials. A SCRAM user exists for each mechanism separately."
        }
    }
}

fn check_issuer(config: &Config) -> &'static str {
    match config.sasl_mechanism() {
        _ if config.uses_iam() => {
            "Give this process AWS credentials, and check them with `aws sts get-caller-identity`."
        }
        SaslMechanism::Gssapi => {
            "Check the realm and its KDCs in krb5.conf, and that this machine reaches them."
        }
        _ => "Check where the OAUTHBEARER token comes from.",
    }
}

pub(super) fn wrong_cluster(problem: String) -> Diagnosis {
    let fix = "Take the address out of DNS or bootstrap.servers, or correct the broker's advertised.listeners. If cluster.id is set, check that too.";
    Diagnosis::new(Code::ClusterMismatch, problem, fix)
}

pub(super) fn local_shortage(shortage: Shortage) -> Diagnosis {
    let (problem, fix) = match shortage {
        Shortage::ProcessDescriptors => (
            "this process has no file descriptor left",
            "Raise its limit on open files, with `ulimit -n` or systemd's LimitNOFILE.",
        ),
        Shortage::SystemDescriptors => (
            "this machine has no file descriptor left",
            "Raise fs.file-max, or find the process that leaks them.",
        ),
        Shortage::Ports => (
            "this machine has no local port left",
            "Widen net.ipv4.ip_local_port_range, or find the process that opens so many connections.",
        ),
    };
    Diagnosis::new(Code::LocalFault, problem, fix)
}

fn transport(attempt: &Attempt, cause: &Cause) -> Diagnosis {
    let source = match attempt.origin {
        Origin::Bootstrap => "bootstrap.servers",
        _ => "its advertised.listeners",
    };
    let (code, problem, fix) = match (attempt.outcome, attempt.stage) {
        (Outcome::Refused, _) => (
            Code::AddressRefused,
            "the connection is refused".into(),
            format!("Start the broker, or correct the port in {source}. If the address is no longer in use, take it out of DNS."),
        ),
        (Outcome::Timeout, Stage::Tcp) => (
            Code::AddressSilent,
            "nothing answers, as when a firewall drops packets or the machine is gone".into(),
            "Check firewalls, security groups and routes. If the address is no longer in use, take it out of DNS.".into(),
        ),
        (Outcome::Timeout, stage) => (
            Code::AddressMute,
            format!("it accepts the connection, and then says nothing in the {stage} stage"),
            "Look for a hung broker, or a proxy or load balancer whose backend is gone. On a slow link, raise --timeout.".into(),
        ),
        (Outcome::Closed, _) => (
            Code::AddressClosed,
            cause.to_string(),
            format!("Check the port in {source}, the backends of any proxy, and the broker's log and connection limits."),
        ),
        (Outcome::NotKafka, _) if matches!(cause, Cause::Incompatible("Metadata")) => (
            Code::NotKafka,
            "it speaks Kafka's protocol but offers no usable Metadata, so it is probably a KRaft controller listener".into(),
            format!("Use the port of a broker's listener in {source}, not one in controller.listener.names (often 9093)."),
        ),
        (Outcome::NotKafka, _) => (
            Code::NotKafka,
            cause.to_string(),
            format!("Use the port of a broker's listener in {source}, not that of a REST proxy, Schema Registry or ZooKeeper."),
        ),
        _ => (
            Code::AddressUnreachable,
            cause.to_string(),
            "Check this machine's routes and VPN, and that it has the address's IP version.".into(),
        ),
    };
    Diagnosis::new(code, problem, fix)
}

fn security(error: &SecurityError, config: &Config) -> Diagnosis {
    let (code, fix) = match error.kind() {
        SecurityErrorKind::Certificate => (
            Code::TlsCertificate,
            "The broker's certificate must be in date, name the host that clients dial, and come from a CA in ssl.truststore.location. For mutual TLS, set ssl.keystore.location.",
        ),
        SecurityErrorKind::Rejected => (Code::SaslRejected, check_login(config)),
        SecurityErrorKind::Token => (Code::SaslRejected, check_issuer(config)),
        _ => (
            Code::TlsHandshake,
            "Check that the listener offers TLS 1.2 or 1.3 with a modern cipher suite, and read the broker's log.",
        ),
    };
    Diagnosis::new(code, error.to_string(), error.fix().unwrap_or(fix))
}

/// The port would not do TLS. Whether a broker is there at all shows in plaintext.
fn without_tls(plaintext: Option<&Attempt>, sasl: bool) -> Diagnosis {
    let unexpected = |sasl| {
        mismatch(
            Code::TlsUnexpected,
            "the client uses TLS, and the listener does not",
            false,
            sasl,
        )
    };
    match plaintext.map(|it| (it, it.cause.as_ref())) {
        None => unexpected(sasl),
        Some((_, None)) => unexpected(false),
        Some((_, Some(Cause::SaslRequired))) => unexpected(true),
        Some((_, Some(Cause::TlsRequired))) => Diagnosis::new(
            Code::TlsHandshake,
            "the port uses TLS, but closes during the handshake",
            "Check that any proxy in front routes this host name (SNI), and read the broker's log.",
        ),
        Some((_, Some(Cause::Shortage(shortage)))) => local_shortage(*shortage),
        Some((attempt, Some(cause))) => transport(attempt, cause),
    }
}

fn speaks_tls(attempt: &Attempt) -> bool {
    let got_an_answer = |error: &SecurityError| {
        matches!(
            error.kind(),
            SecurityErrorKind::Certificate | SecurityErrorKind::Handshake
        )
    };
    attempt.stage > Stage::Tls
        || matches!(&attempt.cause, Some(Cause::Security(error)) if got_an_answer(error))
}

fn tls_required(sasl: bool) -> Diagnosis {
    mismatch(
        Code::TlsRequired,
        "the listener uses TLS, and the client does not",
        true,
        sasl,
    )
}

fn sasl_required(tls: bool) -> Diagnosis {
    let problem = "the broker answers ApiVersions and then closes, as a SASL listener does to a client without SASL";
    let fix = format!(
        "Set security.protocol={}, with sasl.mechanism, sasl.username and sasl.password.",
        protocol(tls, true)
    );
    Diagnosis::new(Code::SaslRequired, problem, fix)
}

fn mismatch(code: Code, problem: &str, tls: bool, sasl: bool) -> Diagnosis {
    let fix = format!(
        "Set security.protocol={}, or use the port of a listener that matches the client.",
        protocol(tls, sasl)
    );
    Diagnosis::new(code, problem, fix)
}

fn protocol(tls: bool, sasl: bool) -> SecurityProtocol {
    match (tls, sasl) {
        (false, false) => Plaintext,
        (false, true) => SaslPlaintext,
        (true, false) => Ssl,
        (true, true) => SaslSsl,
    }
}
