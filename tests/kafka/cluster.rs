//! A three-broker cluster loses and moves its brokers while requests flow.

mod since_3 {
    use std::cell::Cell;
    use std::time::Duration;

    use redial::protocol::messages::list_offsets_request::{
        ListOffsetsPartition, ListOffsetsTopic,
    };
    use redial::protocol::messages::{ListOffsetsRequest, TopicName};
    use redial::protocol::protocol::StrBytes;
    use redial::testkit::Behavior::{BlackHoled, Live, Refusing};
    use redial::{Client, Target};
    use tokio::time::sleep;

    use crate::support::{Kafka, PATIENCE, eventually};

    const TOPIC: &str = "survivor";

    /// Asks each leader for its end offset, for ever, and counts the rounds in which all answered.
    async fn keep_asking(client: &Client, rounds: &Cell<u64>) {
        loop {
            for index in 0..3 {
                while !leader_answers(client, index).await {
                    client.refresh_metadata([TOPIC]).await.unwrap();
                }
            }
            rounds.set(rounds.get() + 1);
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn leader_answers(client: &Client, index: i32) -> bool {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(index)
            .with_timestamp(-1);
        let topic = ListOffsetsTopic::default()
            .with_name(TopicName(StrBytes::from_static_str(TOPIC)))
            .with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_topics(vec![topic]);
        let reply = client
            .send(Target::leader(TOPIC, index), request)
            .await
            .unwrap();
        reply.topics[0].partitions[0].error_code == 0
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn no_request_fails_through_a_kill_a_rolling_restart_and_a_move_of_every_broker() {
        let mut kafka = Kafka::builder().brokers(3).start().await;
        kafka.create_topic(TOPIC, 3).await;
        let mut front = kafka.front("NAMED", [Refusing, Live]);
        let (mut config, [seed]) = front.bootstrap(&kafka, [Live]);
        // A whole cluster takes long to start on a busy machine, and no request may fail.
        config.request_timeout = PATIENCE;
        let (client, rounds) = (Client::connect(config).await.unwrap(), Cell::new(0));
        let flows = async |after: &str| {
            let target = rounds.get() + 3;
            eventually(after, async || (rounds.get() >= target).then_some(())).await;
        };

        let faults = async {
            flows("requests at the start").await;
            let leader = kafka.leader(TOPIC, 0).await;
            kafka.kill(leader);
            flows("requests after a kill").await;
            kafka.start(leader).await;

            for id in kafka.ids() {
                kafka.wait_until_in_sync(TOPIC).await;
                kafka.stop(id).await;
                flows("requests during a rolling restart").await;
                kafka.start(id).await;
            }

            kafka.wait_until_in_sync(TOPIC).await;
            for id in kafka.ids() {
                kafka.kill(id);
                kafka.move_broker(id);
                front.addresses(id)[1].set(BlackHoled);
                front.renew(&kafka, id, [Refusing, Live]);
            }
            seed.lead_to(kafka.address(1, "NAMED"));
            kafka.start_all().await;
            flows("requests after every broker moved").await;
        };
        tokio::select! {
            () = faults => {}
            () = keep_asking(&client, &rounds) => {}
        }
    }
}
