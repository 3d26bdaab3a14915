//! `broker.address.map`: where to dial in place of what a broker advertises.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::endpoint::{parse_host, refuse_credentials};
use super::error::quote;
use super::text::list_items;
use super::{ConfigError, Endpoint};

pub(super) const MAX_MAPPINGS: usize = 10_000;

/// Where to dial in place of a broker's or a bootstrap server's name.
///
/// ```
/// use redial::config::{AddressMap, Endpoint};
///
/// let map: AddressMap = "kafka:9092=localhost:29092, kafka=localhost".parse()?;
/// assert_eq!(map.get(&Endpoint::new("kafka", 9092)), Some(Endpoint::new("localhost", 29092)));
/// assert_eq!(map.get(&Endpoint::new("kafka", 9093)), Some(Endpoint::new("localhost", 9093)));
/// # Ok::<(), redial::config::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressMap(BTreeMap<Place, Place>);

/// Without a port it matches every port, or keeps the one that was matched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    host: String,
    port: Option<u16>,
}

impl Place {
    /// Names are matched as DNS compares them.
    fn key(host: &str, port: Option<u16>) -> Self {
        let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        Self { host, port }
    }
}

impl AddressMap {
    /// Where `endpoint` is mapped to. An entry for its port goes before one for its host alone.
    pub fn get(&self, endpoint: &Endpoint) -> Option<Endpoint> {
        let entry = |port| self.0.get(&Place::key(&endpoint.host, port));
        let to = entry(Some(endpoint.port)).or_else(|| entry(None))?;
        Some(Endpoint::new(&to.host, to.port.unwrap_or(endpoint.port)))
    }

    /// Maps `from` to `to`, in place of any entry for the same host and port.
    pub fn insert(&mut self, from: &Endpoint, to: Endpoint) {
        let (host, port) = (to.host, Some(to.port));
        (self.0).insert(
            Place::key(&from.host, Some(from.port)),
            Place { host, port },
        );
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        refuse_credentials(text)?;
        let mut map = BTreeMap::new();
        for entry in list_items(text) {
            let sides = entry.split_once('=');
            let (from, to) = sides.ok_or_else(|| format!("{} is not FROM=TO", quote(entry)))?;
            let (from, (host, port)) = (parse_host(from.trim())?, parse_host(to.trim())?);
            if host.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(format!("`{host}` is only a port; write localhost:{host}"));
            }
            let (from, to) = (Place::key(&from.0, from.1), Place { host, port });
            if let Some(other) = map.insert(from.clone(), to.clone()).filter(|it| *it != to) {
                return Err(format!("maps {from} to both {other} and {to}"));
            }
            if map.len() > MAX_MAPPINGS {
                return Err(format!("has more than {MAX_MAPPINGS} entries"));
            }
        }
        Ok(Self(map))
    }
}

/// Reads `FROM=TO,...`, where each side is `host:port` or `host`.
impl FromStr for AddressMap {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse(text).map_err(ConfigError::general)
    }
}

impl fmt::Display for AddressMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter().map(|(from, to)| format!("{from}={to}"));
        f.pad(&Vec::from_iter(entries).join(","))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => Endpoint::new(&self.host, port).fmt(f),
            None if self.host.contains(':') => write!(f, "[{}]", self.host),
            None => f.write_str(&self.host),
        }
    }
}
