//! The state behind an [`Address`](super::Address): its listener and its flows.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::flow::{Accepted, Flow};
use super::{Behavior, Destination};
use crate::testkit::link::Link;
use crate::testkit::loopback::Listener;

pub(in crate::testkit) struct Site {
    pub address: SocketAddr,
    /// Where a loopback site listens. A site in memory has no task of its own.
    runtime: Option<Handle>,
    /// Each in-memory dial, and the socket that comes of it, holds a clone.
    lease: Arc<()>,
    state: Mutex<State>,
}

pub(in crate::testkit) struct State {
    pub destination: Destination,
    pub behavior: Behavior,
    pub link: Link,
    pub dialled: usize,
    pub opened: usize,
    listener: Option<Listener>,
    flows: BTreeMap<usize, Arc<Mutex<Flow>>>,
}

impl State {
    fn behavior_in_effect(&self) -> Behavior {
        match self.behavior {
            Behavior::Live | Behavior::Slow(_) if !self.destination.is_running() => {
                Behavior::Refusing
            }
            behavior => behavior,
        }
    }
}

impl Site {
    pub fn new(
        address: SocketAddr,
        destination: Destination,
        behavior: Behavior,
        runtime: Option<Handle>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            destination,
            behavior,
            link: Link::default(),
            dialled: 0,
            opened: 0,
            listener: None,
            flows: BTreeMap::new(),
        });
        let site = Arc::new(Self {
            address,
            runtime,
            lease: Arc::default(),
            state,
        });
        site.change(|_| {});
        site
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.state.lock())
    }

    /// Applies `change`, which the listener and every flow obey by the time this returns.
    pub fn change(self: &Arc<Self>, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let behavior = state.behavior_in_effect();
        let severed = behavior == Behavior::BlackHoled;
        let listening = match (&self.runtime, state.listener.take()) {
            (Some(_), _) if behavior == Behavior::Refusing => Ok(None),
            (Some(_), Some(listener)) => listener.sever(severed).map(|()| Some(listener)),
            (Some(runtime), None) => {
                Listener::bind(self.address, severed, Arc::downgrade(self), runtime).map(Some)
            }
            (None, _) => Ok(None),
        };
        state.listener =
            listening.unwrap_or_else(|error| panic!("cannot listen on {}: {error}", self.address));
        for flow in state.flows.values() {
            flow.lock().follow(behavior, state.link);
        }
    }

    pub fn shut_down(self: &Arc<Self>) {
        self.change(|state| state.behavior = Behavior::Refusing);
        self.each_flow(Flow::reset);
    }

    pub fn behavior(&self) -> Behavior {
        self.read(State::behavior_in_effect)
    }

    pub fn link(&self) -> Link {
        self.read(|state| state.link)
    }

    pub fn is_in_memory(&self) -> bool {
        self.runtime.is_none()
    }

    pub fn note_dial(&self) -> Arc<()> {
        self.state.lock().dialled += 1;
        self.lease.clone()
    }

    pub fn client_sockets(&self) -> usize {
        Arc::strong_count(&self.lease) - 1
    }

    pub fn accept(self: Arc<Self>, client: Box<dyn Accepted>) {
        let mut state = self.state.lock();
        let flow = Flow::new(
            client,
            state.destination.clone(),
            state.behavior_in_effect(),
            state.link,
        );
        let flow = Arc::new(Mutex::new(flow));
        state.opened += 1;
        let number = state.opened;
        state.flows.insert(number, flow.clone());
        drop(state);
        tokio::spawn(async move {
            poll_fn(|cx| flow.lock().poll(cx)).await;
            self.state.lock().flows.remove(&number);
        });
    }

    pub(super) fn each_flow(&self, mut action: impl FnMut(&mut Flow)) {
        for flow in self.state.lock().flows.values() {
            action(&mut flow.lock());
        }
    }
}
