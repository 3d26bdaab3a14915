//! Changes the replies that would lead a client past the proxy, or past what it can read.

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, BrokerId, DescribeClusterRequest,
    FetchRequest, FindCoordinatorRequest, MetadataRequest, ProduceRequest, SaslHandshakeRequest,
    SaslHandshakeResponse, ShareAcknowledgeRequest, ShareFetchRequest,
};
use kafka_protocol::protocol::{Request as Typed, StrBytes};

use super::request::Request;
use super::{Ending, Shared, share};
use crate::config::{Endpoint, Limits};
use crate::wire::api::refuses_records;
use crate::wire::{self, handshake};

/// A place in a reply that says where a broker is.
type Place<'a> = (BrokerId, &'a mut StrBytes, &'a mut i32);

/// A reply whose brokers are to be rewritten.
trait NamesBrokers: Typed + 'static {
    fn places(response: &mut Self::Response, version: i16) -> Vec<Place<'_>>;
}

macro_rules! names_brokers {
    ($($request:ident: $list:ident.$id:ident,)+) => {$(
        impl NamesBrokers for $request {
            fn places(response: &mut Self::Response, _: i16) -> Vec<Place<'_>> {
                let brokers = response.$list.iter_mut();
                brokers.map(|it| (it.$id, &mut it.host, &mut it.port)).collect()
            }
        }
    )+};
}

names_brokers! {
    MetadataRequest: brokers.node_id,
    DescribeClusterRequest: brokers.broker_id,
    ProduceRequest: node_endpoints.node_id,
    FetchRequest: node_endpoints.node_id,
    ShareFetchRequest: node_endpoints.node_id,
    ShareAcknowledgeRequest: node_endpoints.node_id,
}

impl NamesBrokers for FindCoordinatorRequest {
    fn places(response: &mut Self::Response, version: i16) -> Vec<Place<'_>> {
        if version < 4 {
            return vec![(response.node_id, &mut response.host, &mut response.port)];
        }
        let all = response.coordinators.iter_mut();
        all.map(|it| (it.node_id, &mut it.host, &mut it.port))
            .collect()
    }
}

/// Gives the new frame without its length prefix, unless nothing changes.
type Rewrite = fn(&Shared, i16, &Bytes) -> Result<Option<Bytes>, Ending>;

fn rewriter(api: ApiKey) -> Option<Rewrite> {
    Some(match api {
        ApiKey::ApiVersions => cap_versions,
        ApiKey::Metadata => readdress::<MetadataRequest>,
        ApiKey::FindCoordinator => readdress::<FindCoordinatorRequest>,
        ApiKey::DescribeCluster => readdress::<DescribeClusterRequest>,
        ApiKey::Produce => readdress::<ProduceRequest>,
        ApiKey::Fetch => readdress::<FetchRequest>,
        ApiKey::ShareFetch => |shared, version, reply| {
            readdress::<ShareFetchRequest>(shared, version.min(share::DECODABLE), reply)
        },
        ApiKey::ShareAcknowledge => readdress_acknowledgement,
        _ => return None,
    })
}

/// The newest version that may pass, if the proxy has to read this API's replies.
pub(super) fn newest_version(key: i16) -> Option<i16> {
    rewriter(key.try_into().ok()?)?;
    match key {
        ApiVersionsRequest::KEY => Some(handshake::NEWEST),
        ShareFetchRequest::KEY | ShareAcknowledgeRequest::KEY => Some(share::NEWEST),
        _ => wire::supported_versions(key).map(|it| *it.end()),
    }
}

pub(super) fn rewrite(
    shared: &Shared,
    request: &Request,
    reply: &Bytes,
) -> Result<Option<Bytes>, Ending> {
    match (request.api, request.raw.version) {
        // Their replies name no broker yet.
        (Some(ApiKey::Produce), ..10) | (Some(ApiKey::Fetch), ..16) => Ok(None),
        (api, version) => {
            (api.and_then(rewriter)).map_or(Ok(None), |it| it(shared, version, reply))
        }
    }
}

/// Whether this is a reply to Produce that says that some records were not written.
pub(super) fn is_refusal(request: &Request, reply: &Bytes, limits: &Limits) -> bool {
    let decode =
        || wire::decode_response::<ProduceRequest>(reply.clone(), request.raw.version, limits);
    request.api == Some(ApiKey::Produce) && !decode().is_ok_and(|it| !refuses_records(&it))
}

/// What a plaintext listener says to a login.
pub(super) fn refuse_login() -> Result<Bytes, Ending> {
    let code = ResponseError::IllegalSaslState.code();
    encode::<SaslHandshakeRequest>(&SaslHandshakeResponse::default().with_error_code(code), 0)
}

/// What a broker says to an ApiVersions that is too new for it.
pub(super) fn refuse_version() -> Result<Bytes, Ending> {
    let own = ApiVersion::default()
        .with_api_key(ApiVersionsRequest::KEY)
        .with_max_version(handshake::NEWEST);
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![own]);
    encode::<ApiVersionsRequest>(&response, 0)
}

fn cap_versions(shared: &Shared, version: i16, reply: &Bytes) -> Result<Option<Bytes>, Ending> {
    let limits = &shared.client.config().limits;
    let mut response =
        handshake::decode(reply.clone(), version, limits).map_err(Ending::BadReply)?;
    // The oldest stay as they are: without Produce v0, librdkafka turns compression off.
    response.api_keys.retain_mut(|it| {
        it.max_version = it
            .max_version
            .min(newest_version(it.api_key).unwrap_or(i16::MAX));
        it.min_version <= it.max_version
    });
    encode::<ApiVersionsRequest>(&response, handshake::layout_of(reply, version)).map(Some)
}

fn readdress<R: NamesBrokers>(
    shared: &Shared,
    version: i16,
    reply: &Bytes,
) -> Result<Option<Bytes>, Ending> {
    let client = &shared.client;
    let response = wire::decode_response::<R>(reply.clone(), version, &client.config().limits);
    let mut response = response.map_err(Ending::BadReply)?;
    let mut places = R::places(&mut response, version);
    // With an error there is a placeholder.
    places.retain(|(id, host, _)| id.0 >= 0 && !host.is_empty());
    if places.is_empty() {
        return Ok(None);
    }
    let (metadata, mut ports) = (client.cached_metadata(), shared.ports.lock());
    let is_news = |(id, host, port): &Place| {
        let named = Endpoint::new(host.as_str(), **port as u16);
        metadata.broker(id.0).is_none_or(|it| it.endpoint != named)
    };
    if places.iter().any(is_news) {
        client.request_refresh();
    }
    ports.open_all(places.iter().map(|it| it.0.0), &metadata)?;
    let advertised = StrBytes::from_string(shared.config.advertised_host());
    for (BrokerId(id), host, port) in places {
        (*host, *port) = (advertised.clone(), ports.of(id).unwrap_or_default().into());
    }
    encode::<R>(&response, version).map(Some)
}

fn readdress_acknowledgement(
    shared: &Shared,
    version: i16,
    reply: &Bytes,
) -> Result<Option<Bytes>, Ending> {
    let readdress = readdress::<ShareAcknowledgeRequest>;
    let older = (version == share::NEWEST).then(|| share::older_acknowledgement(reply));
    let Some(older) = older.flatten() else {
        return readdress(shared, version, reply);
    };
    let rewritten = readdress(shared, share::DECODABLE, &older)?;
    Ok(rewritten.map(|it| share::newer_acknowledgement(&it, reply).expect("both were decoded")))
}

fn encode<R: Typed>(response: &R::Response, version: i16) -> Result<Bytes, Ending> {
    let mut frame: BytesMut = wire::encode_response::<R>(response, version, 0)?;
    frame.advance(size_of::<i32>());
    Ok(frame.freeze())
}
