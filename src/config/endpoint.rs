//! A host and a port, and lists of them as people write them.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::choices::choose;
use super::error::quote;
use super::text::list_items;
use super::{ConfigError, SecurityProtocol};

pub(super) const MAX_SERVERS: usize = 1024;
const KAFKA_PORT: u16 = 9092;
/// DNS's own limit, with a final dot.
const MAX_HOST_BYTES: usize = 254;

/// A host name or IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    /// A name or an IP address. IPv6 has no brackets here.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl Endpoint {
    /// The endpoint of `host` and `port`, unchecked.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self {
            host: host.into(),
            port,
        }
    }

    /// Whether the host is a name or an address. A broker can advertise any text.
    pub(crate) fn is_well_formed(&self) -> bool {
        check_host(&self.host).is_ok()
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().to_string(), address.port())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A broker can advertise any text as its host.
        let host = crate::Printable(&self.host);
        if self.host.contains(':') {
            f.pad(&format!("[{host}]:{}", self.port))
        } else {
            f.pad(&format!("{host}:{}", self.port))
        }
    }
}

/// Reads `host`, `host:port` or `[v6]:port`, after an optional `SCHEME://`. The port defaults to 9092.
impl FromStr for Endpoint {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        match parse_entry(text.trim()) {
            Ok((_, endpoint)) => Ok(endpoint),
            Err(problem) => Err(ConfigError::general(problem)),
        }
    }
}

/// A parsed `bootstrap.servers`.
#[derive(Default)]
pub(super) struct ServerList {
    pub endpoints: Vec<Endpoint>,
    /// The protocols written before `://`.
    pub schemes: Vec<SecurityProtocol>,
}

impl ServerList {
    pub fn parse(text: &str) -> Result<Self, String> {
        refuse_credentials(text)?;
        let mut list = Self::default();
        for entry in list_items(text) {
            let (scheme, endpoint) = parse_entry(entry)?;
            list.schemes
                .extend(scheme.filter(|s| !list.schemes.contains(s)));
            if !list.endpoints.contains(&endpoint) {
                list.endpoints.push(endpoint);
            }
            if list.endpoints.len() > MAX_SERVERS {
                return Err(format!("has more than {MAX_SERVERS} servers"));
            }
        }
        if list.endpoints.is_empty() {
            return Err("is empty; expected host:port, or several with commas between".into());
        }
        Ok(list)
    }
}

/// Refuses `user:password@host` without quoting it.
pub(super) fn refuse_credentials(text: &str) -> Result<(), &'static str> {
    if text.contains('@') {
        return Err("a server takes no `user:password@`; use sasl.username and sasl.password");
    }
    Ok(())
}

fn parse_entry(entry: &str) -> Result<(Option<SecurityProtocol>, Endpoint), String> {
    refuse_credentials(entry)?;
    let (host, port) = parse_host(entry)?;
    let endpoint = Endpoint::new(host, port.unwrap_or(KAFKA_PORT));
    Ok((choose(split_scheme(entry).0), endpoint))
}

fn split_scheme(entry: &str) -> (&str, &str) {
    let parts = entry.split_once("://");
    (parts.filter(|(scheme, _)| scheme.chars().all(is_name_char))).unwrap_or(("", entry))
}

/// The host of a server, and its port if that is written.
pub(super) fn parse_host(entry: &str) -> Result<(String, Option<u16>), String> {
    let (host, port) = split_host(split_scheme(entry).1.trim_end_matches('/'))
        .map_err(|why| format!("{} is not host:port: {why}", quote(entry)))?;
    Ok((host.into(), port))
}

pub(super) fn split_host(address: &str) -> Result<(&str, Option<u16>), &'static str> {
    if address.contains(|c: char| c.is_whitespace() || c == ';') {
        return Err("servers are separated by commas");
    }
    let (host, port) = split_port(address)?;
    let port = port.map(parse_port).transpose()?;
    check_host(host)?;
    Ok((host, port))
}

fn split_port(address: &str) -> Result<(&str, Option<&str>), &'static str> {
    if let Some(bracketed) = address.strip_prefix('[') {
        return match bracketed.split_once(']') {
            Some((host, "")) => Ok((host, None)),
            Some((host, rest)) if rest.starts_with(':') => Ok((host, Some(&rest[1..]))),
            _ => Err("an IPv6 address is written [::1]:9092"),
        };
    }
    Ok(match address.rsplit_once(':') {
        // As in Java, `:9092` is this machine and `::1:9092` has a port.
        Some(("", port)) => ("localhost", Some(port)),
        Some((host, _)) if !is_ipv6(host) && is_ipv6(address) => (address, None),
        Some((host, port)) => (host, Some(port)),
        None => (address, None),
    })
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    match text.parse() {
        Ok(port @ 1..) if !text.starts_with('+') => Ok(port),
        _ => Err("the port must be a number from 1 to 65535"),
    }
}

pub(super) fn check_host(host: &str) -> Result<(), &'static str> {
    if host.is_empty() {
        Err("the host is missing")
    } else if host.len() > MAX_HOST_BYTES {
        Err("the host is longer than a DNS name can be")
    } else if is_ipv6(host) || host.chars().all(is_name_char) {
        Ok(())
    } else {
        Err("a host is an IP address, or has only letters, digits, `-`, `.` and `_`")
    }
}

/// Whether `host` is an IPv6 address, with or without a `%zone`.
fn is_ipv6(host: &str) -> bool {
    let (address, zone) = host.split_once('%').unwrap_or((host, "0"));
    address.parse::<Ipv6Addr>().is_ok() && !zone.is_empty() && zone.chars().all(is_name_char)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-._".contains(c)
}
