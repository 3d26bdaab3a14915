//! Gives each broker a port, which follows from its id and so survives a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::listener::Arrivals;
use super::{Binder, Ending, ProxyConfig};
use crate::Target;
use crate::cluster::Metadata;

pub(super) struct Ports {
    address: IpAddr,
    range: Vec<u16>,
    binder: Box<dyn Binder>,
    opening: mpsc::UnboundedSender<Arrivals>,
    /// By broker id.
    open: BTreeMap<i32, Port>,
}

struct Port {
    /// Its place in the range.
    place: usize,
    number: u16,
    _closes: DropGuard,
}

impl Ports {
    pub fn new(
        config: &ProxyConfig,
        binder: Box<dyn Binder>,
        opening: mpsc::UnboundedSender<Arrivals>,
    ) -> Self {
        Self {
            address: config.listen.ip(),
            range: config.broker_ports(),
            binder,
            opening,
            open: BTreeMap::new(),
        }
    }

    pub fn of(&self, id: i32) -> Option<u16> {
        Some(self.open.get(&id)?.number)
    }

    /// Lower ids choose first, so the same brokers get the same ports in whatever order they come.
    pub fn open_all(
        &mut self,
        ids: impl Iterator<Item = i32>,
        metadata: &Metadata,
    ) -> Result<(), Ending> {
        let ids = BTreeSet::from_iter(ids);
        for &id in &ids {
            if self.open.contains_key(&id) {
                continue;
            }
            if let Err(cause) = self.open_one(id) {
                // A broker that has left keeps its port until now, since most come back. The port
                // is free a moment later, when the client asks again.
                (self.open).retain(|id, _| ids.contains(id) || metadata.broker(*id).is_some());
                return Err(Ending::NoPort(id, cause));
            }
        }
        Ok(())
    }

    fn open_one(&mut self, id: i32) -> Result<(), String> {
        let taken = BTreeSet::from_iter(self.open.values().map(|it| it.place));
        let (size, mut in_use) = (self.range.len(), None);
        let places = (0..size).map(|step| (id.unsigned_abs() as usize + step) % size);
        for place in places.filter(|it| !taken.contains(it)) {
            let address = SocketAddr::new(self.address, self.range[place]);
            let listener = match self.binder.bind(address) {
                Ok(listener) => listener,
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    in_use.get_or_insert(address);
                    continue;
                }
                Err(error) => return Err(format!("can't listen on {address}: {error}")),
            };
            let (address, closing) = (listener.address(), CancellationToken::new());
            match in_use {
                Some(usual) => tracing::warn!("{usual} is in use, so broker {id} is at {address}"),
                None => tracing::info!("broker {id} is at {address}"),
            }
            let arrivals = listener.arrivals(Target::Broker(id));
            let arrivals = arrivals.take_until(closing.clone().cancelled_owned());
            // Fails only while the proxy drains, and takes no more connections.
            let _ = self.opening.send(Box::pin(arrivals));
            let port = Port {
                place,
                number: address.port(),
                _closes: closing.drop_guard(),
            };
            self.open.insert(id, port);
            return Ok(());
        }
        Err(format!(
            "all {size} ports are in use; widen the range (--ports)"
        ))
    }
}
