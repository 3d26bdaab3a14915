//! The channels to all brokers. Only those that were woken or changed get polled.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::channel::{BrokerChannel, ChannelEvent};

#[derive(Default)]
pub(super) struct BrokerChannels {
    channels: BTreeMap<i32, (BrokerChannel, Waker)>,
    woken: Arc<Woken>,
}

#[derive(Default)]
struct Woken {
    brokers: Mutex<BTreeSet<i32>>,
    sender: AtomicWaker,
}

struct ChannelWaker {
    broker: i32,
    woken: Arc<Woken>,
}

impl Wake for ChannelWaker {
    fn wake(self: Arc<Self>) {
        self.woken.brokers.lock().insert(self.broker);
        self.woken.sender.wake();
    }
}

impl BrokerChannels {
    pub fn get(&self, broker: i32) -> Option<&BrokerChannel> {
        self.channels.get(&broker).map(|(channel, _)| channel)
    }

    /// The channel to `broker`, new if need be. The next poll includes it.
    pub fn edit(&mut self, broker: i32) -> &mut BrokerChannel {
        self.woken.brokers.lock().insert(broker);
        let (channel, _) = self.channels.entry(broker).or_insert_with(|| {
            let woken = Arc::clone(&self.woken);
            (
                BrokerChannel::default(),
                Arc::new(ChannelWaker { broker, woken }).into(),
            )
        });
        channel
    }

    pub fn remove(&mut self, broker: i32) {
        self.channels.remove(&broker);
    }

    pub fn brokers(&self) -> Vec<i32> {
        self.channels.keys().copied().collect()
    }

    pub fn clear(&mut self) {
        self.channels.clear();
    }

    /// Gives every event that is ready, with its broker.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Vec<(i32, ChannelEvent)> {
        self.woken.sender.register(cx.waker());
        let woken = mem::take(&mut *self.woken.brokers.lock());
        let mut events = Vec::new();
        for broker in woken {
            let Some((channel, waker)) = self.channels.get_mut(&broker) else {
                continue;
            };
            while let Poll::Ready(event) = channel.poll(&mut Context::from_waker(waker)) {
                events.push((broker, event));
            }
        }
        events
    }
}
