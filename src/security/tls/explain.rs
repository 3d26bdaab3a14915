//! Turns a TLS failure into its cause and its fix.

use std::io;

use rustls::pki_types::{ServerName, UnixTime};
use rustls::{AlertDescription, CertificateError, Error, InvalidMessage, PeerIncompatible};
use x509_parser::prelude::{ASN1Time, X509Certificate, X509Version};

use super::certificate::{self, date, quoted};
use super::trust::Trust;
use super::witness::Observed;
use crate::security::error::excerpt;
use crate::security::{SecurityError, SecurityErrorKind as Kind};

const USE_PLAINTEXT: &str = "if this is a plaintext listener, use the broker's TLS port, \
                             or set security.protocol to PLAINTEXT or SASL_PLAINTEXT";
const NO_COMMON_VERSION: &str = "the server speaks no version of TLS in ssl.enabled.protocols, \
                                 which can hold TLSv1.2 and TLSv1.3";

/// Explains an error that ended the handshake.
pub(super) fn handshake(error: &io::Error, observed: &Observed) -> SecurityError {
    let reached_certificate = observed.server.get().is_some();
    match from_rustls(error) {
        Some(Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        )) if !reached_certificate => SecurityError::new(
            Kind::NotTls,
            format!("the server answered with something other than TLS: {USE_PLAINTEXT}"),
        ),
        None if is_close(error) && !reached_certificate => SecurityError::new(
            Kind::NotTls,
            format!(
                "the server closed the connection when offered TLS, as a proxy with no backend \
                 or a broker at max.connections.per.ip does; {USE_PLAINTEXT}"
            ),
        ),
        _ => before_data(error, observed).unwrap_or_else(|| {
            SecurityError::new(
                Kind::Handshake,
                format!("the TLS handshake failed: {error}"),
            )
        }),
    }
}

/// Explains an error that came before the server sent any data, if TLS is to blame.
pub(super) fn before_data(error: &io::Error, observed: &Observed) -> Option<SecurityError> {
    match from_rustls(error) {
        Some(Error::InvalidCertificate(fault)) => Some(SecurityError::new(
            Kind::Certificate,
            server_certificate(fault, observed),
        )),
        Some(Error::AlertReceived(alert)) => Some(alerted(*alert, observed)),
        // When Kafka 2.8 refuses a client, what it sends is not an alert that can be read.
        Some(Error::DecryptError | Error::InappropriateMessage { .. })
            if observed.client.get().is_some() =>
        {
            Some(client_refused(observed, "its answer is garbled"))
        }
        Some(Error::PeerIncompatible(
            PeerIncompatible::ServerDoesNotSupportTls12Or13
            | PeerIncompatible::ServerTlsVersionIsDisabledByOurConfig,
        )) => Some(SecurityError::new(Kind::Handshake, NO_COMMON_VERSION)),
        Some(other) => Some(SecurityError::new(
            Kind::Handshake,
            format!("the TLS handshake failed: {other}"),
        )),
        // A reset can overtake the alert.
        None if is_close(error) && observed.client.get() == Some(&None) => {
            Some(no_client_certificate("it closed the connection"))
        }
        None => None,
    }
}

pub(super) fn from_rustls(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

fn is_close(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(
        error.kind(),
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
    )
}

fn alerted(alert: AlertDescription, observed: &Observed) -> SecurityError {
    use AlertDescription::*;
    let evidence = format!("TLS alert {alert:?}");
    let failed = |cause| SecurityError::new(Kind::Handshake, format!("{cause} ({evidence})"));
    match (alert, observed.client.get()) {
        (InternalError | UserCanceled, _) => failed("the server gave up on the handshake"),
        (CertificateRequired, _) => no_client_certificate(&evidence),
        (_, Some(_)) => client_refused(observed, &evidence),
        (BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA, None) => {
            client_certificate_refused(None, &evidence)
        }
        (ProtocolVersion, None) => failed(NO_COMMON_VERSION),
        (UnrecognisedName, None) => failed("the server has no certificate for this host name"),
        (HandshakeFailure | InsufficientSecurity, None) => failed(
            "the server shares no cipher suite with this client, which needs ECDHE with AES-GCM \
             or ChaCha20, or its key store has no RSA or EC key",
        ),
        (_, None) => failed("the server refused the handshake"),
    }
}

/// The server asked for a certificate, and did not like the answer.
fn client_refused(observed: &Observed, evidence: &str) -> SecurityError {
    match observed.client.get() {
        Some(Some(sent)) => client_certificate_refused(certificate::parse(sent), evidence),
        _ => no_client_certificate(evidence),
    }
}

fn no_client_certificate(evidence: &str) -> SecurityError {
    let message = format!(
        "the server wants a client certificate, and none is set ({evidence}): \
         set ssl.keystore.location"
    );
    SecurityError::new(Kind::Certificate, message)
}

fn client_certificate_refused(sent: Option<X509Certificate<'_>>, evidence: &str) -> SecurityError {
    let message = match sent {
        None => format!("the server wants a client certificate that it trusts ({evidence})"),
        Some(sent) => {
            let not_after = sent.validity().not_after;
            let cause = if not_after < ASN1Time::now() {
                format!("it expired on {}", date(not_after))
            } else {
                let issuer = quoted(sent.issuer());
                format!("check that the broker's trust store has its issuer, {issuer}")
            };
            let subject = quoted(sent.subject());
            format!("the server refused the client certificate {subject} ({evidence}): {cause}")
        }
    };
    SecurityError::new(Kind::Certificate, message)
}

fn server_certificate(fault: &CertificateError, observed: &Observed) -> String {
    let explained = observed.server.get().and_then(|presented| {
        let chain = Chain {
            leaf: certificate::parse(presented.chain.first()?)?,
            top: certificate::parse(presented.chain.last()?)?,
            trust: &presented.trust,
        };
        let cause = chain.cause(fault)?;
        let subject = quoted(chain.leaf.subject());
        Some(format!("the server's certificate {subject} {cause}"))
    });
    explained.unwrap_or_else(|| {
        let fault = excerpt(&fault.to_string());
        format!("the server's certificate is not accepted: {fault}")
    })
}

/// The two ends of a server's chain, and the store that it was checked against.
struct Chain<'a> {
    leaf: X509Certificate<'a>,
    top: X509Certificate<'a>,
    trust: &'a Trust,
}

impl Chain<'_> {
    fn cause(&self, fault: &CertificateError) -> Option<String> {
        use CertificateError::*;
        let Self { leaf, top, trust } = self;
        let store = &trust.origin;
        let is_self_signed = leaf.subject() == leaf.issuer();
        Some(match fault {
            _ if leaf.version() != X509Version::V3 => {
                "is X.509 version 1, which is not accepted: reissue it with a subjectAltName, \
                 as `openssl x509 -req` does when given -extfile"
                    .to_owned()
            }
            NotValidForNameContext { expected, .. } => self.wrong_name(expected),
            ExpiredContext { time, not_after } => {
                let subject = self.which(*not_after, leaf.validity().not_after);
                let (then, now) = (unix_date(*not_after)?, unix_date(*time)?);
                format!("{subject}expired on {then}, and this machine's clock says {now}")
            }
            NotValidYetContext { time, not_before } => {
                let subject = self.which(*not_before, leaf.validity().not_before);
                let (then, now) = (unix_date(*not_before)?, unix_date(*time)?);
                format!("{subject}is not valid until {then}, and this machine's clock says {now}")
            }
            UnknownIssuer | Other(_) if is_self_signed => format!(
                "is self-signed, and is not in {store}: \
                 set ssl.truststore.location to a file that holds it"
            ),
            UnknownIssuer if trust.has_in_key_chain(top.issuer()) => format!(
                "comes from the CA {}, which {store} holds only in a key's chain: \
                 add it as a trusted certificate, with `keytool -importcert`",
                quoted(top.issuer())
            ),
            UnknownIssuer => format!(
                "comes from the CA {}, which is not in {store}: \
                 set ssl.truststore.location to a file that holds that CA, marked as one \
                 (basicConstraints CA:TRUE)",
                quoted(top.issuer())
            ),
            Other(_) if leaf.is_ca() => "is marked as a CA (basicConstraints CA:TRUE), \
                                         which a server's may not be: reissue it with CA:FALSE"
                .to_owned(),
            BadSignature => format!(
                "has a signature that does not verify: {store} may hold another CA that is also \
                 named {}, or an RSA key in the chain is under 2048 bits",
                quoted(top.issuer())
            ),
            UnsupportedSignatureAlgorithmContext { .. }
            | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
                "relies on a signature that the crypto provider does not accept, such as SHA-1, \
                 DSA or P-521: reissue it with SHA-256, and RSA or P-256"
                    .to_owned()
            }
            InvalidPurpose | InvalidPurposeContext { .. } => {
                "is not for servers: reissue it with extendedKeyUsage=serverAuth".to_owned()
            }
            _ => return None,
        })
    }

    fn wrong_name(&self, expected: &ServerName<'_>) -> String {
        let host = expected.to_str();
        let names = certificate::alternative_names(&self.leaf);
        if names.is_empty() {
            let kind = match expected {
                ServerName::IpAddress(_) => "IP",
                _ => "DNS",
            };
            return format!(
                "has no subjectAltName, and its common name (CN) does not count: \
                 reissue it with subjectAltName={kind}:{host}"
            );
        }
        format!(
            "is valid for {}, not for {host}: connect by a name that it has, or reissue it",
            excerpt(&names.join(", "))
        )
    }

    /// The date at fault may be an intermediate CA's, and not the leaf's.
    fn which(&self, at_fault: UnixTime, of_leaf: ASN1Time) -> &'static str {
        if certificate::to_asn1(at_fault) == Some(of_leaf) {
            ""
        } else {
            "comes from an intermediate CA that "
        }
    }
}

fn unix_date(time: UnixTime) -> Option<String> {
    certificate::to_asn1(time).map(date)
}
