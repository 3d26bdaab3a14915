//! The records, and the answer that a query gets from them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::DnsFault;
use crate::dns::{Family, LookupError};

pub(super) const DEFAULT_TTL: Duration = Duration::from_secs(30);
const MAX_ALIASES: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Zone {
    names: BTreeMap<String, Name>,
    pub reverse: BTreeMap<IpAddr, String>,
    pub fault: Option<DnsFault>,
    pub queries: usize,
}

#[derive(Debug, Default)]
pub(super) struct Name {
    pub entry: Option<Entry>,
    pub ttl: Option<Duration>,
    pub rotation: Option<usize>,
    /// By [`Family`], as is `queries`.
    pub faults: [Option<DnsFault>; 2],
    pub queries: [usize; 2],
}

#[derive(Debug)]
pub(super) enum Entry {
    Addresses(Vec<IpAddr>),
    Alias(String),
}

pub(super) struct Found {
    /// The CNAME targets on the way to the addresses.
    pub aliases: Vec<String>,
    pub addresses: Vec<IpAddr>,
    pub ttl: Duration,
}

/// The fault to play out first, and the answer to give if that allows one.
type Verdict<T> = (Option<DnsFault>, Result<T, LookupError>);

pub(super) fn canonical(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

impl Zone {
    pub fn name(&mut self, name: &str) -> &mut Name {
        self.names.entry(canonical(name)).or_default()
    }

    pub fn heal(&mut self) {
        self.fault = None;
        self.names
            .values_mut()
            .for_each(|name| name.faults = [None; 2]);
    }

    pub fn addresses(&self, name: &str) -> Vec<IpAddr> {
        self.find(name)
            .map(|found| found.addresses)
            .unwrap_or_default()
    }

    pub fn fault(&self, name: &str, family: Family) -> Option<DnsFault> {
        let own = || self.names.get(&canonical(name))?.faults[family as usize];
        self.fault.or_else(own)
    }

    pub fn query(&mut self, name: &str, family: Family) -> Verdict<Found> {
        self.queries += 1;
        let asked = self.name(name);
        let turn = asked.queries[family as usize];
        asked.queries[family as usize] += 1;
        let rotation = asked.rotation;
        let found = self.find(name).map(|mut found| {
            let addresses = &mut found.addresses;
            addresses.retain(|address| Family::of(*address) == family);
            if let Some(count) = rotation.filter(|_| !addresses.is_empty()) {
                let first = turn.wrapping_mul(count) % addresses.len();
                addresses.rotate_left(first);
                addresses.truncate(count);
            }
            found
        });
        (self.fault(name, family), found)
    }

    pub fn query_reverse(&mut self, address: IpAddr) -> Verdict<String> {
        self.queries += 1;
        let name = self.reverse.get(&address).cloned();
        (self.fault, name.ok_or(LookupError::NoSuchName))
    }

    fn find(&self, name: &str) -> Result<Found, LookupError> {
        let mut found = Found {
            aliases: Vec::new(),
            addresses: Vec::new(),
            ttl: Duration::MAX,
        };
        let mut name = self.names.get(&canonical(name));
        while found.aliases.len() <= MAX_ALIASES {
            let Some(Name {
                entry: Some(entry),
                ttl,
                ..
            }) = name
            else {
                return Err(LookupError::NoSuchName);
            };
            found.ttl = found.ttl.min(ttl.unwrap_or(DEFAULT_TTL));
            match entry {
                Entry::Addresses(addresses) => {
                    found.addresses.clone_from(addresses);
                    return Ok(found);
                }
                Entry::Alias(target) => {
                    found.aliases.push(target.clone());
                    name = self.names.get(target);
                }
            }
        }
        Err(LookupError::ServerFailure)
    }
}
