//! Connecting to Apache Kafka through dead addresses, and leaving one that dies.

mod every_version {
    use redial::diagnostics::{Event, Outcome};
    use redial::protocol::messages::describe_configs_request::DescribeConfigsResource;
    use redial::protocol::messages::{DescribeConfigsRequest, MetadataRequest};
    use redial::protocol::protocol::StrBytes;
    use redial::testkit::Behavior::{BlackHoled, Frozen, Live, Mute, Refusing};
    use redial::{Client, ErrorKind, Target};

    use crate::support::Kafka;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn connects_past_dead_addresses_where_default_mode_fails() {
        let kafka = Kafka::shared().await;
        let front = kafka.front("NAMED", [Live]);
        let (config, _addresses) = front.bootstrap(kafka, [Refusing, BlackHoled, Mute, Live]);
        let baseline = config.clone().with("client.dns.lookup", "default").unwrap();
        assert_eq!(
            Client::connect(baseline).await.unwrap_err().kind(),
            ErrorKind::Unreachable
        );

        let client = Client::new(config).unwrap();
        let mut events = client.events();
        client.bootstrap().await.unwrap();
        let attempts = events.drain().find_map(|event| match event {
            Event::Connected { attempts, .. } => Some(attempts),
            _ => None,
        });
        let outcomes: Vec<_> = attempts
            .unwrap()
            .iter()
            .map(|attempt| attempt.outcome)
            .collect();
        assert_eq!(
            outcomes,
            [
                Outcome::Refused,
                Outcome::Outrun,
                Outcome::Outrun,
                Outcome::Connected
            ]
        );
        assert_eq!(
            client.cached_metadata().cluster_id,
            Some(kafka.cluster_id().await)
        );
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn an_admin_request_is_answered_as_addresses_die_under_it() {
        let kafka = Kafka::shared().await;
        kafka.create_topic("connect-admin", 1).await;
        let front = kafka.front("NAMED", [Live; 3]);
        let client = Client::connect(front.config()).await.unwrap();
        let topic = DescribeConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(StrBytes::from_static_str("connect-admin"))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![topic]);
        for fault in [BlackHoled, Frozen] {
            let leader = Target::leader("connect-admin", 0);
            let in_use = client
                .channel::<MetadataRequest>(leader.clone())
                .await
                .unwrap()
                .peer()
                .address;
            front
                .addresses(1)
                .iter()
                .find(|it| it.socket_addr() == in_use)
                .unwrap()
                .set(fault);
            let reply = client.send(leader, request.clone()).await.unwrap();
            assert!(
                reply.results[0]
                    .configs
                    .iter()
                    .any(|config| &*config.name == "retention.ms")
            );
        }
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_cluster_with_another_id_is_refused() {
        let kafka = Kafka::shared().await;
        let front = kafka.front("NAMED", [Live]);
        let error = Client::connect(front.config().with("cluster.id", "another").unwrap())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WrongCluster);
        assert!(
            error.to_string().contains(&kafka.cluster_id().await),
            "{error}"
        );
    }
}

mod since_4 {
    use redial::config::Endpoint;
    use redial::diagnostics::{Cause, Origin};
    use redial::testkit::Behavior::Live;
    use redial::{Client, Target};

    use crate::support::Kafka;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn a_broker_confirms_or_denies_its_node_id() {
        let kafka = Kafka::shared().await;
        let front = kafka.front("NAMED", [Live]);
        let client = Client::connect(front.config()).await.unwrap();
        let address = kafka.address(1, "NAMED");
        let cause = async |id| {
            client
                .examine(&Endpoint::from(address), Origin::Broker(id), address)
                .await
                .attempt
                .cause
        };
        assert!(cause(1).await.is_none());
        assert!(matches!(
            cause(2).await,
            Some(Cause::WrongBroker { expected: 2, .. })
        ));
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn an_advertised_address_of_another_cluster_is_named_with_both_ids() {
        let (ours, theirs) = (Kafka::shared().await, Kafka::builder().start().await);
        let front = ours.front("NAMED", [Live]);
        let (config, _seed) = front.bootstrap(ours, [Live]);
        front.addresses(1)[0].lead_to(theirs.address(1, "NAMED"));
        let client = Client::connect(config).await.unwrap();
        let mut events = client.events();
        let request =
            client.channel::<redial::protocol::messages::ProduceRequest>(Target::Broker(1));
        let refusal = async {
            while let Some(event) = events.next().await {
                if let redial::diagnostics::Event::AttemptFailed(attempt) = event {
                    return attempt.to_string();
                }
            }
            unreachable!("the client is alive");
        };
        let message = tokio::select! {
            message = refusal => message,
            channel = request => panic!("{channel:?}"),
        };
        assert!(
            message.contains(&ours.cluster_id().await)
                && message.contains(&theirs.cluster_id().await),
            "{message}"
        );
    }
}
