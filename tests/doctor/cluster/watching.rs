//! A check that is repeated, in virtual time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use redial::doctor::Watch;
use tokio::time::sleep;

use super::*;

/// Three brokers behind a bootstrap name of three addresses, that count logins.
struct Guarded {
    network: Network,
    cluster: Cluster,
    watch: Watch,
    logins: Arc<AtomicUsize>,
    accepts: Arc<AtomicBool>,
}

impl Guarded {
    fn new() -> Self {
        let (network, cluster) = cluster(3);
        let (logins, accepts) = (
            Arc::new(AtomicUsize::new(0)),
            Arc::new(AtomicBool::new(true)),
        );
        let (count, verdict) = (Arc::clone(&logins), Arc::clone(&accepts));
        cluster.require_login(move |_| {
            count.fetch_add(1, Relaxed);
            verdict.load(Relaxed).then_some(None).ok_or("no".into())
        });
        let settings = [
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.mechanism", "PLAIN"),
            ("sasl.username", "watcher"),
            ("sasl.password", "secret"),
        ];
        let config = settings.iter().fold(cluster.config(), |config, it| {
            config.with(it.0, it.1).unwrap()
        });
        let watch = doctor(&network, config).watch();
        Self {
            network,
            cluster,
            watch,
            logins,
            accepts,
        }
    }

    /// Checks every 15 s, and gives the last report and the number of logins.
    async fn checks(&mut self, count: usize) -> (Report, usize) {
        let mut last = None;
        for _ in 0..count {
            let (report, ()) = tokio::join!(self.watch.check(), sleep(Duration::from_secs(15)));
            last = Some(report.unwrap());
        }
        (last.unwrap(), self.logins.swap(0, Relaxed))
    }
}

fn brokers(report: &Report) -> usize {
    report.hosts.len() - 1
}

#[tokio::test(start_paused = true)]
async fn it_logs_in_once_at_each_address_and_then_once_a_minute() {
    let mut world = Guarded::new();
    assert_eq!(world.checks(1).await.1, 6);
    let (report, logins) = world.checks(40).await;
    assert_eq!((brokers(report.finds(&[])), logins), (3, 10));
    assert_eq!(world.cluster.requests_outside_sessions(), 0);

    // An address that dies and returns is seen at once, at no cost.
    let address = world.cluster.broker(3).address();
    address.set(Mute);
    world
        .checks(1)
        .await
        .0
        .finds(&["error address-mute", "warning address-mute"]);
    address.set(Live);
    let (report, logins) = world.checks(1).await;
    assert_eq!((brokers(report.finds(&[])), logins), (3, 0));

    world.cluster.add_broker();
    let (report, logins) = world.checks(4).await;
    assert_eq!((brokers(&report), logins), (4, 2));
}

#[tokio::test(start_paused = true)]
async fn a_password_that_stops_working_is_tried_less_and_less() {
    let mut world = Guarded::new();
    world.checks(1).await;
    world.accepts.store(false, Relaxed);
    // After 1, 6, 16 and 36 minutes, and a little.
    let (report, logins) = world.checks(4 * 60).await;
    assert_eq!(
        (report.findings[0].code.as_str(), logins),
        ("sasl-rejected", 4)
    );
    world.accepts.store(true, Relaxed);
    world.checks(4 * 25).await.0.finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_password_that_never_worked_is_tried_once_at_each_bootstrap_address() {
    let mut world = Guarded::new();
    world.accepts.store(false, Relaxed);
    let (report, logins) = world.checks(20).await;
    report.finds(&["error sasl-rejected"]);
    assert_eq!(logins, 3);
    world.accepts.store(true, Relaxed);
    assert_eq!(brokers(world.checks(3).await.0.finds(&[])), 3);
}

#[tokio::test(start_paused = true)]
async fn brokers_are_still_checked_while_the_bootstrap_name_is_gone() {
    let mut world = Guarded::new();
    world.checks(1).await;
    world.cluster.broker(3).stop();
    let bootstrap = [world.cluster.broker(1).address().ip()];
    world.network.dns().set("kafka.test", bootstrap);
    assert_eq!(brokers(world.checks(12).await.0.finds(&[])), 2);

    world.network.dns().remove("kafka.test");
    world.cluster.broker(2).address().set(Refusing);
    let (report, _) = world.checks(1).await;
    report.finds(&["error dns-nxdomain", "error address-refused"]);
    assert_eq!(report.cluster_id, Some(world.cluster.id()));
}
