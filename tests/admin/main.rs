//! `redial::admin`, against the test kit in virtual time.

#![cfg(feature = "testkit")]

mod faults;
mod scenario;

use redial::testkit::{Network, Release};

#[tokio::test(start_paused = true)]
async fn the_fake_goes_through_what_kafka_does() {
    for (release, protocols) in [
        (Release::V2_8, &["classic"][..]),
        (Release::V4_4, &["classic", "consumer"]),
    ] {
        let network = Network::memory();
        let cluster = network.cluster(3);
        cluster.imitate(release);
        cluster.auto_create_topics(1);
        let client = network.client(cluster.config()).build().unwrap();
        // In a task, which shows that every call is `Send`.
        let run = async move {
            scenario::topics(&client).await;
            for protocol in protocols {
                scenario::groups(&client, protocol).await;
            }
        };
        tokio::spawn(run).await.unwrap();
    }
}
