//! A cluster, its names and addresses, and a stranger that would gladly take its place.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use redial::config::{Config, GroupProtocol};
use redial::protocol::messages::ApiKey;
use redial::testkit::{Address, Behavior, Broker, Cluster, Interceptor, Network};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::info;

use crate::dice::{Dice, ms};
use crate::history::{History, SharedHistory};
use crate::scenario::{HEARTBEAT, RACK, SESSION, Scenario, TOPIC};
use crate::topic;
use crate::totals::Totals;

pub const BOOTSTRAP: &str = "kafka.test";
pub const THROTTLED: [ApiKey; 3] = [ApiKey::Produce, ApiKey::Fetch, ApiKey::Metadata];

/// How soon traffic resumes once a path works: `dns.timeout.ms` for a lookup that went unanswered,
/// and as long again for pauses between rounds and for delayed replies.
const RECOVERY: Duration = ms(10_000);
/// The longest that a byte quota of the storm mutes a connection.
const LONGEST_MUTE: Duration = ms(30_000);

/// An address that was made for one broker, and what has been done to it.
pub struct Site {
    pub address: Address,
    pub owner: i32,
    pub behavior: Behavior,
    /// Whether its owner's name should give it.
    pub is_listed: bool,
    pub is_misleading: bool,
}

impl Site {
    pub fn set(&mut self, behavior: Behavior) {
        self.behavior = behavior;
        self.address.set(behavior);
    }

    fn restore_speed(&self, round_trip: Duration) {
        self.address.set_round_trip(round_trip);
        self.address.set_jitter(Duration::ZERO);
        self.address.set_loss(0.0);
    }
}

pub struct World {
    pub scenario: Scenario,
    pub network: Network,
    pub cluster: Cluster,
    /// It has the same node ids and the same topic.
    pub stranger: Cluster,
    pub history: SharedHistory,
    pub sites: Vec<Site>,
    pub fenced: Vec<i32>,
    pub interceptors: Vec<Interceptor>,
    /// Whether a broker may be ignoring one connection, which only `request.timeout.ms` ends.
    pub has_hung_request: bool,
    /// Whether that is a JoinGroup, whose timeout is `max.poll.interval.ms`.
    pub has_hung_join: bool,
    /// Whether a connection may be muted for longer than other faults last.
    pub had_byte_quota: bool,
    /// Whether DNS has given addresses that the client may still remember as a broker's.
    pub had_false_records: bool,
    /// What faults count as they strike.
    pub totals: Arc<Mutex<Totals>>,
    /// The ends of brief faults.
    timers: JoinSet<()>,
}

impl World {
    pub fn new(scenario: Scenario, seed: u64) -> Self {
        let network = Network::seeded(seed);
        if !scenario.has_tcp_counters {
            network.hide_tcp_counters();
        }
        let [cluster, stranger] = [BOOTSTRAP, "stranger.test"].map(|name| {
            let cluster = network.cluster_named(name, scenario.brokers);
            cluster.imitate(scenario.release);
            cluster.create_topic(TOPIC, scenario.partitions as usize);
            cluster.set_consumer_group_timing(HEARTBEAT, SESSION);
            cluster.allow_fetch_sessions(scenario.fetch_sessions);
            cluster.set_rack(scenario.brokers as i32, RACK);
            if let Some(login) = scenario.login {
                login.require(&cluster);
            }
            cluster
        });
        let mut world = Self {
            scenario,
            network,
            history: History::keep(&cluster, scenario.partitions),
            cluster,
            stranger,
            sites: Vec::new(),
            fenced: Vec::new(),
            interceptors: Vec::new(),
            has_hung_request: false,
            has_hung_join: false,
            had_byte_quota: false,
            had_false_records: false,
            totals: Arc::default(),
            timers: JoinSet::new(),
        };
        for broker in world.cluster.brokers() {
            (0..scenario.addresses).for_each(|_| _ = world.add_site(&broker));
            world.publish(&broker);
        }
        let seeds = world.sites.iter().step_by(scenario.addresses);
        world.set_records(BOOTSTRAP, seeds.map(|site| site.address.ip()).collect());
        world
    }

    /// Does `action` later, unless the world is mended first.
    pub fn after(&mut self, time: Duration, action: impl FnOnce() + Send + 'static) {
        self.timers.spawn(async move {
            sleep(time).await;
            action();
        });
    }

    /// Zero while the topic is deleted.
    pub fn partitions(&self) -> i32 {
        self.history.lock().present().partitions
    }

    /// How long traffic may take to resume once a path works.
    pub fn allowance(&self) -> Duration {
        let hanging = self.scenario.request_timeout + ms(5000);
        RECOVERY
            + hanging * self.has_hung_request.into()
            + LONGEST_MUTE * self.had_byte_quota.into()
    }

    /// A group waits out a member that has vanished, and the rest hear of that in a heartbeat.
    /// Under `group.protocol=consumer`, a partition then takes two more to change hands.
    pub fn group_allowance(&self) -> Duration {
        let rebalancing = match self.scenario.protocol {
            _ if self.scenario.members == 0 => Duration::ZERO,
            GroupProtocol::Consumer => SESSION + 3 * HEARTBEAT,
            _ => SESSION + HEARTBEAT,
        };
        let joining = Config::default().consumer.max_poll_interval * self.has_hung_join.into();
        self.allowance() + rebalancing + joining
    }

    /// A login that the storm cut short gets its timeout. And where connections are spread over
    /// addresses, the one that leads to another broker takes two verdicts to find.
    pub fn storm_allowance(&self) -> Duration {
        let misleads = (self.sites.iter()).any(|it| it.is_misleading && it.is_listed);
        RECOVERY * (self.scenario.login.is_some() || misleads).into()
    }

    /// Without TCP's counters, a join on a flow that is lost looks like a long rebalance.
    pub fn lost_join_allowance(&self) -> Duration {
        let scenario = self.scenario;
        let joins = scenario.members > 0 && scenario.protocol == GroupProtocol::Classic;
        Config::default().consumer.max_poll_interval * (joins && !scenario.has_tcp_counters).into()
    }

    /// Gives the index of the new site.
    pub fn add_site(&mut self, broker: &Broker) -> usize {
        let address = self.network.address(broker, Behavior::Live);
        address.set_round_trip(self.scenario.round_trip);
        self.sites.push(Site {
            address,
            owner: broker.id(),
            behavior: Behavior::Live,
            is_listed: true,
            is_misleading: false,
        });
        self.sites.len() - 1
    }

    pub fn sites_of(&self, broker: i32) -> Vec<usize> {
        let is_its = |&site: &usize| self.sites[site].owner == broker && self.sites[site].is_listed;
        (0..self.sites.len()).filter(is_its).collect()
    }

    /// Makes DNS tell the truth about a broker.
    pub fn publish(&self, broker: &Broker) {
        let sites = self.sites_of(broker.id()).into_iter();
        let addresses = sites.map(|site| self.sites[site].address.ip());
        self.set_records(&broker.host(), addresses.collect());
    }

    pub fn set_records(&self, name: &str, addresses: Vec<IpAddr>) {
        info!("DNS gives {name} as {addresses:?}");
        self.network.dns().set(name, addresses);
        self.network.dns().set_ttl(name, self.scenario.ttl);
    }

    /// Makes an address lead to its owner again.
    pub fn repair(&mut self, site: usize) {
        let site = &mut self.sites[site];
        if std::mem::take(&mut site.is_misleading) {
            site.address.lead_to(&self.cluster.broker(site.owner));
        }
        site.set(Behavior::Live);
        site.address.thaw();
        site.address.set_largest_packet(0);
        site.restore_speed(self.scenario.round_trip);
    }

    /// Leaves one working path to each broker that stays. Dead addresses and MTU holes stay, in DNS too.
    pub fn mend(&mut self, rng: &mut Rng) {
        self.end_passing_faults();
        let mut brokers = self.cluster.brokers();
        rng.shuffle(&mut brokers);
        let mut seeds = vec![rng.pick(&self.addresses()).ip()];
        for (place, broker) in brokers.iter().enumerate() {
            if place > 0 && rng.one_in(5) {
                info!("broker {} leaves the cluster, as it is", broker.id());
                broker.fence();
            } else {
                seeds.push(self.open_path(broker, rng));
            }
        }
        self.set_records(BOOTSTRAP, seeds);
        topic::create(self, rng);
    }

    fn open_path(&mut self, broker: &Broker, rng: &mut Rng) -> IpAddr {
        let site = if rng.one_in(4) {
            self.add_site(broker)
        } else {
            rng.pick(&self.sites_of(broker.id()))
        };
        self.repair(site);
        broker.start();
        broker.resume();
        self.publish(broker);
        let path = self.sites[site].address.ip();
        info!("broker {} works at {path}", broker.id());
        path
    }

    /// Ends what only slows traffic down, since no client could be held to a bound through that.
    fn end_passing_faults(&mut self) {
        self.timers.abort_all();
        self.network.dns().heal();
        self.cluster.require_rebootstrap(false);
        self.cluster.set_fetch_quota(None);
        self.cluster.set_produce_quota(None);
        self.cluster.set_request_quota(None);
        self.interceptors.drain(..).for_each(|it| it.remove());
        for broker in self.cluster.brokers() {
            for api in THROTTLED {
                broker.throttle(api, Duration::ZERO);
            }
        }
        for site in &mut self.sites {
            site.restore_speed(self.scenario.round_trip);
            site.address.thaw();
            site.set(match site.behavior {
                Behavior::Slow(_) => Behavior::Live,
                lasting => lasting,
            });
        }
    }

    /// Lets every request that a proxy or a paused broker still holds arrive at last.
    pub fn release_held_requests(&self) {
        self.cluster.brokers().iter().for_each(Broker::resume);
        self.sites.iter().for_each(|site| site.address.thaw());
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.sites.iter().map(|site| site.address.clone()).collect()
    }

    /// How many sockets clients hold, connected or connecting.
    pub fn client_sockets(&self) -> usize {
        let strangers = self.stranger.brokers().into_iter().map(|it| it.address());
        let all = self.addresses().into_iter().chain(strangers);
        all.map(|address| address.client_sockets()).sum()
    }

    /// A client may log in and ask the stranger who it is, and nothing else.
    pub fn check_stranger(&self) {
        for api in ApiKey::iter() {
            use ApiKey::{ApiVersions, Metadata, SaslAuthenticate, SaslHandshake};
            let is_harmless = matches!(
                api,
                ApiVersions | Metadata | SaslHandshake | SaslAuthenticate
            );
            let reached = !is_harmless && self.stranger.requests(api) > 0;
            assert!(!reached, "a request reached the wrong cluster: {api:?}");
        }
    }
}
