//! No reply leads a client past the proxy, and each broker keeps its port.

use redial::protocol::ResponseError;
use redial::protocol::messages::metadata_response::MetadataResponseBroker;
use redial::protocol::messages::*;
use redial::protocol::protocol::Request;
use redial::proxy::Binder;
use redial::testkit::Action;
use redial::wire::supported_versions;
use tokio::time::sleep;

use crate::rig::*;

async fn ports(rig: &Rig) -> Option<Vec<(i32, i32)>> {
    let brokers = rig.dial(BOOTSTRAP_PORT).call(&ping(), 12).await?.brokers;
    assert!(brokers.iter().all(|it| it.host.as_str() == "127.0.0.1"));
    Some(brokers.iter().map(|it| (it.node_id.0, it.port)).collect())
}

/// The broker says `response`, in each version from `first`, and the client must get `expected`.
async fn rewrites<R>(request: R, first: i16, response: impl Fn(&'static str, i32) -> R::Response)
where
    R: Request<Response: Send + PartialEq + std::fmt::Debug> + 'static,
{
    let rig = Rig::running(1).await;
    let mut peer = rig.dial(BOOTSTRAP_PORT);
    for version in first..=*supported_versions(R::KEY).unwrap().end() {
        let reply = Action::Reply(response("b7.kafka.test", 9092));
        rig.cluster.intercept_next::<R>(reply);
        let expected = response("127.0.0.1", 19_100);
        assert_eq!(peer.call(&request, version).await, Some(expected));
    }
}

macro_rules! listing {
    ($response:ident.$list:ident[$entry:path].$id:ident) => {
        |host: &'static str, port| {
            let mut entry = <$entry>::default();
            (entry.$id, entry.host, entry.port) = (BrokerId(7), host.into(), port);
            let mut response = $response::default();
            response.$list.push(entry);
            response.unknown_tagged_fields.insert(99, "kept".into());
            response
        }
    };
}

#[tokio::test(start_paused = true)]
async fn every_reply_that_names_a_broker_is_rewritten_and_otherwise_kept() {
    let metadata = listing!(MetadataResponse.brokers[MetadataResponseBroker].node_id);
    rewrites(ping(), 9, metadata).await;
    let cluster = listing!(
        DescribeClusterResponse.brokers[describe_cluster_response::DescribeClusterBroker].broker_id
    );
    rewrites(DescribeClusterRequest::default(), 0, cluster).await;
    let coordinator = listing!(
        FindCoordinatorResponse.coordinators[find_coordinator_response::Coordinator].node_id
    );
    rewrites(FindCoordinatorRequest::default(), 4, coordinator).await;
    let produce = listing!(ProduceResponse.node_endpoints[produce_response::NodeEndpoint].node_id);
    rewrites(ProduceRequest::default().with_acks(1), 10, produce).await;
    let fetch = listing!(FetchResponse.node_endpoints[fetch_response::NodeEndpoint].node_id);
    rewrites(FetchRequest::default(), 16, fetch).await;
    let share =
        listing!(ShareFetchResponse.node_endpoints[share_fetch_response::NodeEndpoint].node_id);
    rewrites(ShareFetchRequest::default(), 1, share).await;
    let acknowledge = listing!(
        ShareAcknowledgeResponse.node_endpoints[share_acknowledge_response::NodeEndpoint].node_id
    );
    rewrites(ShareAcknowledgeRequest::default(), 1, acknowledge).await;
}

#[tokio::test(start_paused = true)]
async fn old_versions_are_rewritten_too_but_not_a_placeholder() {
    let rig = Rig::running(1).await;
    let mut peer = rig.dial(BOOTSTRAP_PORT);
    let find = FindCoordinatorRequest::default().with_key("group".into());
    for version in 0..=3 {
        let found = peer.call(&find, version).await.unwrap();
        assert_eq!((found.host.as_str(), found.port), ("127.0.0.1", 19_094));
        let broker = &peer.call(&ping(), version).await.unwrap().brokers[0];
        assert_eq!((broker.host.as_str(), broker.port), ("127.0.0.1", 19_094));
    }
    let refusal = Action::Error(ResponseError::CoordinatorNotAvailable);
    rig.cluster
        .intercept_next::<FindCoordinatorRequest>(refusal);
    assert_eq!(peer.call(&find, 3).await.unwrap().host.as_str(), "");
}

#[tokio::test(start_paused = true)]
async fn ids_that_collide_are_told_apart_whatever_their_order() {
    for ids in [[1, 1001, i32::MAX, 0, 2], [2, 0, i32::MAX, 1001, 1]] {
        let rig = Rig::new(1);
        let broker = |id| {
            MetadataResponseBroker::default()
                .with_node_id(BrokerId(id))
                .with_host("b1.kafka.test".into())
                .with_port(9092)
        };
        rig.cluster.intercept::<MetadataRequest>(move |_| {
            Action::edit(move |it: &mut MetadataResponse| it.brokers = ids.map(broker).into())
        });
        rig.start(|_| {}).await;
        let mut ports = ports(&rig).await.unwrap();
        ports.sort();
        let expected = [
            (0, 19_093),
            (1, 19_094),
            (2, 19_095),
            (1001, 19_096),
            (i32::MAX, 19_740),
        ];
        assert_eq!(ports, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_that_another_program_has_is_passed_over() {
    let rig = Rig::new(1);
    let _other = rig.pipes.bind("127.0.0.1:19094".parse().unwrap()).unwrap();
    rig.start(|_| {}).await;
    assert_eq!(ports(&rig).await.unwrap(), [(1, 19_095)]);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_added_or_moved_is_reached_at_its_port() {
    let rig = Rig::running(1).await;
    let added = rig.cluster.add_broker();
    assert_eq!(ports(&rig).await.unwrap(), [(1, 19_094), (2, 19_095)]);
    let mut peer = rig.dial(19_095);
    peer.call(&fetch(0), 12).await.unwrap();

    let [moved] = rig
        .net
        .host("new.test", &added, [redial::testkit::Behavior::Live]);
    added.advertise(redial::config::Endpoint::new("new.test", 9092));
    assert_eq!(ports(&rig).await.unwrap(), [(1, 19_094), (2, 19_095)]);
    sleep(ms(2000)).await;
    peer.call(&fetch(0), 12).await.unwrap();
    assert_eq!(
        (added.requests(ApiKey::Fetch), moved.open_connections()),
        (2, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_full_range_leaks_no_address_and_takes_back_the_port_of_one_that_left() {
    let rig = Rig::new(2);
    rig.start(|it| it.ports = Some(20_000..=20_001)).await;
    let third = rig.cluster.add_broker();
    assert_eq!(ports(&rig).await, None);
    rig.cluster.broker(2).stop();
    for _ in 0..3 {
        ports(&rig).await;
        sleep(ms(1000)).await;
    }
    assert_eq!(ports(&rig).await.unwrap(), [(1, 20_001), (3, 20_000)]);
    rig.dial(20_000).call(&fetch(0), 12).await.unwrap();
    assert_eq!(third.requests(ApiKey::Fetch), 1);
}
