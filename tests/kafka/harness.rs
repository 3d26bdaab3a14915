//! The harness itself, without redial: if these fail, the fault is not the client's.

mod every_version {
    use redial::dns::{Family, Resolver};
    use redial::testkit::Behavior::{Live, Refusing};
    use tokio::net::TcpStream;

    use crate::support::{Kafka, java, kcat, metadata};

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

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_front_leads_to_the_advertised_name() {
        let front = Kafka::shared().await.front("NAMED", [Refusing, Live]);
        let [first, second] = front.addresses(1);
        let server = &front.config().bootstrap_servers[0];
        let answer = front.network().dns().lookup(&server.host, Family::V4).await;
        assert_eq!(answer.unwrap().addresses, [first.ip(), second.ip()]);
        assert!(TcpStream::connect(first.socket_addr()).await.is_err());

        first.set(Live);
        let broker = &metadata(first.socket_addr()).await.unwrap().brokers[0];
        assert_eq!(
            format!("{}:{}", broker.host, broker.port),
            server.to_string()
        );
    }
}
