//! The names, kinds and labels of metrics.

use metrics_util::MetricKind::{Counter, Histogram};
use metrics_util::debugging::DebuggingRecorder;
use redial::protocol::messages::MetadataRequest;
use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
use redial::testkit::{Action, Network};
use redial::{NO_TOPICS, Target};

#[tokio::test(start_paused = true)]
async fn a_troubled_connection_records_every_metric() {
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let network = Network::memory();
    let cluster = network.cluster(1);
    let broker = cluster.broker(1);
    let [_, first, _] = network.host(&broker.host(), &broker, [Refusing, Live, Live]);
    let client = network.client(cluster.config()).build().unwrap();
    let ping = || client.send(Target::Broker(1), MetadataRequest::default());

    ping().await.unwrap();
    first.set(BlackHoled);
    ping().await.unwrap();
    // Closes the connection under a request.
    cluster.intercept_next::<MetadataRequest>(Action::Close);
    ping().await.unwrap();
    cluster.require_rebootstrap(true);
    network.dns().remove("kafka.test");
    client.refresh_metadata(NO_TOPICS).await.unwrap_err();

    let recorded = recorder.snapshotter().snapshot().into_vec();
    for (name, kind, label) in [
        ("connects_total", Counter, None),
        ("dial_seconds", Histogram, None),
        ("disconnects_total", Counter, None),
        ("dns_queries_total", Counter, Some(("outcome", "answered"))),
        ("dns_queries_total", Counter, Some(("outcome", "failed"))),
        (
            "failed_attempts_total",
            Counter,
            Some(("outcome", "refused")),
        ),
        ("failover_seconds", Histogram, None),
        ("failovers_total", Counter, Some(("reason", "path-dead"))),
        ("rebootstraps_total", Counter, None),
        ("suspicions_total", Counter, None),
    ] {
        let is_recorded = recorded.iter().any(|(metric, ..)| {
            let mut labels = metric.key().labels();
            (metric.key().name(), metric.kind()) == (&format!("redial_{name}"), kind)
                && label.is_none_or(|label| labels.any(|it| (it.key(), it.value()) == label))
        });
        assert!(is_recorded, "{name} {label:?} is not in {recorded:?}");
    }
}
