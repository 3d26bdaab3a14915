//! Calls that an application makes beside its records, and drops whenever it likes.

use fastrand::Rng;
use redial::producer::Producer;
use redial::protocol::messages::metadata_request::MetadataRequestTopic;
use redial::protocol::messages::{MetadataRequest, TopicName};
use redial::{Client, Target};
use tracing::info;

use crate::dice::Dice;
use crate::scenario::{GROUP, Scenario, TOPIC};

pub async fn make_one(client: Client, producer: Producer, scenario: Scenario, mut rng: Rng) {
    let patience = rng.patience();
    let targets = [
        Target::Any,
        Target::Broker(rng.i32(1..=scenario.brokers as i32)),
        Target::leader(TOPIC, rng.i32(0..scenario.partitions)),
        Target::coordinator(GROUP),
    ];
    let (target, token) = (rng.pick(&targets), rng.u32(..));
    let call = async {
        match rng.u8(..8) {
            0 => client.bootstrap().await,
            1 => client.refresh_metadata([TOPIC]).await.map(drop),
            2 => {
                producer.flush().await;
                Ok(())
            }
            3 => echo(&client.dedicated(), target, token).await,
            _ => echo(&client, target, token).await,
        }
    };
    let outcome = patience.with(call).await;
    info!("a call ends with {outcome:?}");
}

/// Asks about a topic that nobody else does, so a reply that is meant for another shows.
async fn echo(client: &Client, target: Target, token: u32) -> redial::Result<()> {
    let name = Some(TopicName(format!("echo-{token}").into()));
    let topic = MetadataRequestTopic::default().with_name(name.clone());
    let request = MetadataRequest::default().with_topics(Some(vec![topic]));
    let reply = client.send(target, request).await?;
    if reply.error_code == 0 {
        assert_eq!(reply.topics[0].name, name, "a call gets another's reply");
        let pinned = client.cached_metadata().cluster_id.clone();
        let pinned = client.config().cluster_id.clone().or(pinned);
        let answered = reply.cluster_id.as_deref();
        assert_eq!(answered, pinned.as_deref(), "the wrong cluster answers");
    }
    Ok(())
}
