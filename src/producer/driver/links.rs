//! The links to all brokers. Only those that were woken or changed get polled.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::link::{Link, LinkEvent};

#[derive(Default)]
pub(super) struct Links {
    links: BTreeMap<i32, (Link, Waker)>,
    woken: Arc<Woken>,
}

#[derive(Default)]
struct Woken {
    brokers: Mutex<BTreeSet<i32>>,
    driver: AtomicWaker,
}

struct LinkWaker {
    broker: i32,
    woken: Arc<Woken>,
}

impl Wake for LinkWaker {
    fn wake(self: Arc<Self>) {
        self.woken.brokers.lock().insert(self.broker);
        self.woken.driver.wake();
    }
}

impl Links {
    pub fn get(&self, broker: i32) -> Option<&Link> {
        self.links.get(&broker).map(|(link, _)| link)
    }

    /// The link to `broker`, new if need be. The next poll includes it.
    pub fn edit(&mut self, broker: i32) -> &mut Link {
        self.woken.brokers.lock().insert(broker);
        let (link, _) = self.links.entry(broker).or_insert_with(|| {
            let woken = Arc::clone(&self.woken);
            (
                Link::default(),
                Arc::new(LinkWaker { broker, woken }).into(),
            )
        });
        link
    }

    pub fn remove(&mut self, broker: i32) {
        self.links.remove(&broker);
    }

    pub fn brokers(&self) -> Vec<i32> {
        self.links.keys().copied().collect()
    }

    pub fn clear(&mut self) {
        self.links.clear();
    }

    /// Gives every event that is ready, with its broker.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Vec<(i32, LinkEvent)> {
        self.woken.driver.register(cx.waker());
        let woken = mem::take(&mut *self.woken.brokers.lock());
        let mut events = Vec::new();
        for broker in woken {
            let Some((link, waker)) = self.links.get_mut(&broker) else {
                continue;
            };
            while let Poll::Ready(event) = link.poll(&mut Context::from_waker(waker)) {
                events.push((broker, event));
            }
        }
        events
    }
}
