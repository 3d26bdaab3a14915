//! The fake broker says what Kafka says.

#[path = "../testkit/script/mod.rs"]
mod script;

use redial::net::Connector;
use redial::protocol::messages::InitProducerIdRequest;
use redial::testkit::{Broker, Network};
use script::Wire;
use tokio::net::TcpStream;

use crate::support::{Kafka, eventually};

async fn real(kafka: &Kafka, age: i16) -> Wire {
    Wire::new(
        TcpStream::connect(kafka.address(1, "DIRECT"))
            .await
            .unwrap(),
    )
    .negotiate(age)
    .await
}

async fn fake(network: &Network, broker: &Broker, age: i16) -> Wire {
    Wire::new(
        network
            .connect(broker.address().socket_addr())
            .await
            .unwrap(),
    )
    .negotiate(age)
    .await
}

async fn real_transcript(name: &str, age: i16) -> Vec<String> {
    let kafka = Kafka::shared().await;
    kafka.create_topic(name, 1).await;
    kafka.coordinator(name).await;
    let mut wire = real(kafka, age).await;
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    eventually("producer ids", async || {
        (wire.call(&request).await.error_code == 0).then_some(())
    })
    .await;
    script::transcript(&mut wire, &mut real(kafka, age).await, name).await
}

mod every_version {
    use redial::testkit::{Cluster, Release};

    use super::*;
    use crate::support::major_version;

    fn imitation() -> (Network, Cluster) {
        let network = Network::memory();
        let cluster = network.cluster(1);
        cluster.imitate(match major_version() {
            2 => Release::V2_8,
            3 => Release::V3_9,
            _ => Release::V4_4,
        });
        (network, cluster)
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn the_fake_takes_and_refuses_the_same_late_requests_of_transactions() {
        let ((network, cluster), kafka) = (imitation(), Kafka::shared().await);
        for is_classic in [true, major_version() < 4] {
            let name = format!("fidelity-transactions-{}", fastrand::u32(..));
            cluster.create_topic(&name, 1);
            kafka.create_topic(&name, 1).await;
            kafka.coordinator(&name).await;
            let converse = async |mut wire| {
                (script::transaction::converse(&mut wire, &name, is_classic).await).join("\n")
            };
            let ours = converse(fake(&network, &cluster.broker(1), 0).await).await;
            let theirs = converse(real(kafka, 0).await).await;
            assert!(
                ours == theirs,
                "the fake says:\n{ours}\n\nKafka says:\n{theirs}"
            );
        }
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn the_fake_answers_as_kafka_does_in_every_version_of_each_api() {
        let (network, cluster) = imitation();
        let broker = cluster.broker(1);
        let mut differences = Vec::new();
        for age in script::AGES {
            let name = format!("fidelity-{age}");
            cluster.create_topic(&name, 1);
            let (mut first, mut second) = (
                fake(&network, &broker, age).await,
                fake(&network, &broker, age).await,
            );
            let ours = script::transcript(&mut first, &mut second, &name).await;
            let theirs = real_transcript(&name, age).await;
            assert_eq!(ours.len(), theirs.len());
            let pairs = ours
                .iter()
                .zip(&theirs)
                .filter(|(ours, theirs)| ours != theirs);
            differences.extend(pairs.map(|(ours, theirs)| {
                format!("{age} versions down\n fake: {ours}\nKafka: {theirs}")
            }));
        }
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }
}

mod since_4 {
    use redial::protocol::ResponseError;

    use super::script::Change;
    use super::script::requests::text;
    use super::*;
    use crate::support::{java, kcat};

    async fn administer(kafka: &Kafka, change: Change<'_>) {
        match change {
            Change::Create(name, partitions) => kafka.create_topic(name, partitions).await,
            Change::Delete(name) => kafka.delete_topic(name).await,
            Change::Quota(rate) => kafka.set_quota(script::THROTTLED, rate).await,
        }
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn the_stored_transcript_of_members_topics_and_quotas_is_what_kafka_says() {
        let kafka = Kafka::shared().await;
        for group in ["static", "incremental", "again"] {
            let group = format!("fidelity-{group}");
            kafka.coordinator(&group).await;
            let mut wire = real(kafka, 0).await;
            // A coordinator is named before it has loaded its groups.
            let beat = script::requests::heartbeat(&group, &text("nobody"), 1);
            eventually("a loaded coordinator", async || {
                let error = ResponseError::try_from_code(wire.call(&beat).await.error_code);
                (error == Some(ResponseError::UnknownMemberId)).then_some(())
            })
            .await;
        }
        let (mut first, mut second) = (real(kafka, 0).await, real(kafka, 0).await);
        let admin = async |change: Change<'_>| administer(kafka, change).await;
        let said = script::newest_transcript(&mut first, &mut second, admin).await;
        let said = said.join("\n") + "\n";
        assert!(
            said == include_str!("../testkit/script/kafka-4-newest.txt"),
            "Kafka says:\n{said}"
        );
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn kcat_and_java_share_a_topic_and_a_group_on_the_fake() {
        let cluster = Network::loopback().unwrap().cluster(3);
        cluster.create_topic("t", 1);
        cluster.move_leader("t", 0, 2);
        cluster.move_coordinator("g", 3);
        for broker in cluster.brokers() {
            broker.advertise(broker.address().socket_addr().into());
        }
        let server = cluster.broker(1).endpoint().to_string();

        let producer = kcat(&server).args(["-P", "-t", "t", "-X", "enable.idempotence=true"]);
        producer.stdin("one\ntwo\n").run().await;
        let consumer = java("org.apache.kafka.tools.consumer.ConsoleConsumer")
            .args([
                "--bootstrap-server",
                &server,
                "--topic",
                "t",
                "--group",
                "g",
            ])
            .args(["--from-beginning", "--max-messages", "2"]);
        assert!(consumer.run().await.ends_with("one\ntwo\n"));
        assert_eq!(cluster.committed("g", "t", 0), Some(2));

        let producer = java("org.apache.kafka.tools.ConsoleProducer").args([
            "--bootstrap-server",
            &server,
            "--topic",
            "t",
        ]);
        producer.stdin("three\n").run().await;
        assert_eq!(
            kcat(&server).args(["-G", "g", "-e", "t"]).run().await,
            "three\n"
        );
        assert_eq!(cluster.committed("g", "t", 0), Some(3));

        // Java takes KIP-890's protocol, and kcat the classic one.
        java("Writer").args([&server, "t", "none"]).run().await;
        let producer = kcat(&server).args(["-P", "-t", "t", "-X", "transactional.id=kcat"]);
        producer.stdin("four\n").run().await;
        let committed = kcat(&server)
            .args(["-C", "-eq", "-o", "3", "-t", "t"])
            .run()
            .await;
        assert_eq!(committed, "committed 0\ncommitted 1\ncommitted 2\nfour\n");
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn the_stored_transcript_is_what_kafka_says() {
        let said = super::real_transcript("fidelity-stored", 0)
            .await
            .join("\n")
            + "\n";
        assert!(
            said == include_str!("../testkit/script/kafka-4.txt"),
            "Kafka says:\n{said}"
        );
    }
}
