//! The cluster and the settings that a seed starts with.

use std::time::Duration;

use fastrand::Rng;
use redial::Config;
use redial::config::{Assignor, GroupProtocol, OffsetReset};
use redial::testkit::Release;

use crate::dice::{Dice, ms};
use crate::login::Login;

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "billing";
pub const RACK: &str = "near";
pub const MOST_PARTITIONS: usize = 4;
pub const SESSION: Duration = ms(6000);
pub const HEARTBEAT: Duration = ms(2000);

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub release: Release,
    pub brokers: usize,
    /// Of each broker.
    pub addresses: usize,
    /// At first.
    pub partitions: i32,
    /// Whether retention may strike, and the topic be deleted.
    pub loses_records: bool,
    pub login: Option<Login>,
    pub round_trip: Duration,
    pub has_tcp_counters: bool,
    pub ttl: Duration,
    /// With none, one consumer is assigned its partitions by hand.
    pub members: usize,
    pub protocol: GroupProtocol,
    /// Whether members have a `group.instance.id`.
    pub is_static: bool,
    /// If it does, the client starts lazily. Otherwise it learns the id before the first fault.
    pub knows_cluster_id: bool,
    pub request_timeout: Duration,
    pub delivery_timeout: Duration,
    pub fetch_sessions: usize,
    /// Whether consumers are in the rack of the last broker.
    pub has_rack: bool,
    /// Whether records are acknowledged, late and in any order.
    pub acknowledges: bool,
    /// Whether partitions may be read as streams.
    pub splits: bool,
    is_cooperative: bool,
    max_in_flight: usize,
    batch_size: usize,
    linger: Duration,
    buffer_memory: usize,
    fetch_bytes: usize,
    max_poll_records: usize,
    auto_commit: bool,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        use Release::*;
        let release = rng.pick(&[V1_0, V2_8, V3_9, V4_4, V4_4, V4_4]);
        let protocol = if release == V4_4 && rng.bool() {
            GroupProtocol::Consumer
        } else {
            GroupProtocol::Classic
        };
        let login = Login {
            mechanism: rng.pick(&["PLAIN", "OAUTHBEARER"]),
            // Sessions came with Kafka 2.2.
            lifetime: rng
                .pick(&[Some(ms(5000)), Some(ms(20_000)), None])
                .filter(|_| release != V1_0),
        };
        let members = rng.pick(&[0, 0, 1, 2, 2]);
        Self {
            release,
            brokers: rng.pick(&[1, 2, 3, 3]),
            addresses: rng.usize(1..=3),
            partitions: rng.i32(1..=MOST_PARTITIONS as i32),
            loses_records: !rng.one_in(3),
            login: rng.one_in(3).then_some(login),
            round_trip: ms(rng.pick(&[2, 2, 10, 60])),
            has_tcp_counters: !rng.one_in(5),
            ttl: ms(rng.pick(&[0, 5000, 3_600_000])),
            members,
            protocol,
            is_static: members > 0 && release != V1_0 && rng.one_in(3),
            knows_cluster_id: rng.bool(),
            request_timeout: ms(rng.pick(&[30_000, 30_000, 4000])),
            delivery_timeout: ms(rng.pick(&[120_000, 120_000, 1500])),
            max_in_flight: rng.pick(&[1, 2, 5, 5]),
            batch_size: rng.pick(&[0, 100, 16_384]),
            linger: ms(rng.pick(&[0, 5, 50])),
            buffer_memory: rng.pick(&[4096, 1 << 20, 1 << 20]),
            fetch_bytes: rng.pick(&[200, 1 << 20]),
            max_poll_records: rng.pick(&[2, 500]),
            auto_commit: !rng.one_in(3),
            fetch_sessions: rng.pick(&[0, 1, 100, 100]),
            has_rack: rng.one_in(4),
            acknowledges: rng.one_in(3),
            splits: rng.one_in(3),
            is_cooperative: rng.bool(),
        }
    }

    /// An older broker is fetched from by name, so no client can tell one topic from the next.
    pub fn deletes_topic(&self) -> bool {
        self.loses_records && matches!(self.release, Release::V3_9 | Release::V4_4)
    }

    pub fn session_lifetime(&self) -> Option<Duration> {
        self.login?.lifetime
    }

    pub fn configure(&self, mut config: Config, cluster_id: String) -> Config {
        config.cluster_id = self.knows_cluster_id.then_some(cluster_id);
        config.request_timeout = self.request_timeout;
        config.max_in_flight_requests_per_connection = self.max_in_flight;
        if let Some(login) = self.login {
            login.configure(&mut config);
        }

        let producer = &mut config.producer;
        producer.delivery_timeout = self.delivery_timeout;
        producer.batch_size = self.batch_size;
        producer.linger = self.linger;
        producer.buffer_memory = self.buffer_memory;
        producer.max_block = ms(1000);

        let consumer = &mut config.consumer;
        consumer.group_id = Some(GROUP.into());
        consumer.group_protocol = self.protocol;
        consumer.auto_offset_reset = OffsetReset::Earliest;
        consumer.session_timeout = SESSION;
        consumer.heartbeat_interval = HEARTBEAT;
        consumer.enable_auto_commit = self.auto_commit;
        consumer.max_partition_fetch_bytes = self.fetch_bytes;
        consumer.enable_auto_offset_store = !self.acknowledges;
        consumer.client_rack = self.has_rack.then(|| RACK.into());
        if self.is_cooperative {
            consumer.partition_assignment_strategy = vec![Assignor::CooperativeSticky];
        }
        consumer.max_poll_records = self.max_poll_records;
        config
    }
}
