//! Stands between the client and the network, and times its dials and lookups.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redial::BoxFuture;
use redial::dns::{Answer, Family, LookupError, Resolver};
use redial::net::{Connector, Socket};
use redial::testkit::Network;
use tokio::time::Instant;
use tracing::info;

#[derive(Clone)]
pub struct Meter {
    network: Network,
    readings: Arc<Mutex<Readings>>,
}

#[derive(Default)]
struct Readings {
    dials: BTreeMap<SocketAddr, Vec<Instant>>,
    lookups: BTreeMap<(String, Family), Vec<Instant>>,
}

impl Meter {
    pub fn new(network: &Network) -> Self {
        Self {
            network: network.clone(),
            readings: Arc::default(),
        }
    }

    pub fn dials(&self) -> usize {
        self.readings.lock().dials.values().map(Vec::len).sum()
    }

    /// The most dials that any one address got within `window`.
    pub fn most_dials(&self, window: Duration) -> usize {
        peak(self.readings.lock().dials.values(), window)
    }

    /// The most times that any one question was asked within `window`.
    pub fn most_lookups(&self, window: Duration) -> usize {
        peak(self.readings.lock().lookups.values(), window)
    }

    /// Every part of a client that can dial or look up holds a clone.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.readings) > 1
    }
}

fn peak<'a>(series: impl Iterator<Item = &'a Vec<Instant>>, window: Duration) -> usize {
    let counts = series.flat_map(|times| {
        let from = move |first: usize| times.partition_point(|&at| at < times[first] + window);
        (0..times.len()).map(move |first| from(first) - first)
    });
    counts.max().unwrap_or(0)
}

impl Connector for Meter {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        info!("dial {}", address.ip());
        let dials = &mut self.readings.lock().dials;
        dials.entry(address).or_default().push(Instant::now());
        self.network.connect(address)
    }
}

impl Resolver for Meter {
    fn lookup<'a>(
        &'a self,
        host: &'a str,
        family: Family,
    ) -> BoxFuture<'a, Result<Answer, LookupError>> {
        let lookups = &mut self.readings.lock().lookups;
        let times = lookups.entry((host.to_owned(), family)).or_default();
        times.push(Instant::now());
        self.network.dns().lookup(host, family)
    }
}
