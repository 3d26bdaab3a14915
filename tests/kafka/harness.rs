//! The harness itself, without redial: if these fail, the fault is not the client's.

mod every_version {
    use crate::support::{Kafka, java, kcat};

    /// `run` also learns from this test which classes are worth archiving.
    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn java_and_kcat_exchange_records() {
        let kafka = Kafka::shared().await;
        kafka.create_topic("harness", 1).await;
        let producer = kcat(&kafka.direct()).args(["-P", "-t", "harness"]);
        producer.stdin("one\ntwo\n").run().await;

        let consumer = java("org.apache.kafka.tools.consumer.ConsoleConsumer")
            .args(["--bootstrap-server", &kafka.direct(), "--topic", "harness"])
            .args(["--from-beginning", "--max-messages", "2"]);
        let output = consumer.run().await;
        assert!(output.ends_with("one\ntwo\n"), "{output}");
    }
}
