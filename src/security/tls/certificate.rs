//! Facts from inside a certificate, which rustls keeps to itself.

use std::net::IpAddr;

use rustls::pki_types::UnixTime;
use x509_parser::prelude::{ASN1Time, GeneralName, X509Certificate, X509Name};

use crate::security::error::excerpt;
use x509_parser::x509::X509Version;

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    Some(certificate)
}

/// Whether `child` names `parent` as its issuer. No signature is checked.
pub(super) fn issued(parent: &[u8], child: &[u8]) -> bool {
    let both = parse(parent).zip(parse(child));
    both.is_some_and(|(parent, child)| parent.subject().to_string() == child.issuer().to_string())
}

/// Whether the certificate could say that it is a CA's, and doesn't, as keytool's don't by default.
/// rustls would let it sign others all the same.
pub(super) fn is_leaf(der: &[u8]) -> bool {
    parse(der).is_some_and(|it| it.version() == X509Version::V3 && !it.is_ca())
}

/// Whether the certificate is in date, and not reserved for some use other than a server's.
pub(super) fn can_serve(der: &[u8], now: UnixTime) -> bool {
    let (Some(certificate), Some(now)) = (parse(der), to_asn1(now)) else {
        return false;
    };
    let usage = certificate.extended_key_usage();
    certificate.validity().is_valid_at(now)
        && usage.is_ok_and(|usage| usage.is_none_or(|usage| usage.value.server_auth))
}

/// The names that the certificate is valid for.
pub(super) fn alternative_names(certificate: &X509Certificate<'_>) -> Vec<String> {
    let extension = certificate.subject_alternative_name().ok().flatten();
    let names = extension
        .iter()
        .flat_map(|names| &names.value.general_names);
    let ip = |bytes: &[u8]| {
        let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
        v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
    };
    let text = names.filter_map(|name| match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => ip(bytes).map(|ip| ip.to_string()),
        _ => None,
    });
    text.collect()
}

pub(super) fn quoted(name: &X509Name<'_>) -> String {
    format!("\"{}\"", excerpt(&name.to_string()))
}

pub(super) fn to_asn1(time: UnixTime) -> Option<ASN1Time> {
    ASN1Time::from_timestamp(time.as_secs().try_into().ok()?).ok()
}

/// Such as `2024-03-01 09:30 UTC`.
pub(super) fn date(time: ASN1Time) -> String {
    let time = time.to_datetime();
    format!(
        "{} {:02}:{:02} UTC",
        time.date(),
        time.hour(),
        time.minute()
    )
}
