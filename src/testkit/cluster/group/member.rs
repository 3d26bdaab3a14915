//! One member of a classic group.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::testkit::cluster::api::millis;

/// The answer to a request that may have to wait for other members.
pub(in crate::testkit::cluster) type Pending<T> = oneshot::Receiver<Result<T, ResponseError>>;

/// Where that answer goes, if a request is waiting.
pub(super) struct Waiter<T>(Option<oneshot::Sender<Result<T, ResponseError>>>);

impl<T> Waiter<T> {
    pub fn wait(&mut self) -> Pending<T> {
        self.answer(Err(ResponseError::RebalanceInProgress));
        let (sender, receiver) = oneshot::channel();
        self.0 = Some(sender);
        receiver
    }

    pub fn is_waiting(&self) -> bool {
        self.0.is_some()
    }

    pub fn answer(&mut self, answer: Result<T, ResponseError>) {
        if let Some(sender) = self.0.take() {
            let _ = sender.send(answer);
        }
    }
}

pub(super) struct Member {
    pub id: StrBytes,
    pub instance: Option<StrBytes>,
    pub protocols: Vec<JoinGroupRequestProtocol>,
    pub assignment: Bytes,
    pub rebalance_timeout: Duration,
    session_timeout: Duration,
    pub heard_at: Instant,
    pub join: Waiter<JoinGroupResponse>,
    pub sync: Waiter<Bytes>,
}

impl Member {
    pub fn new(id: StrBytes, instance: Option<StrBytes>, now: Instant) -> Self {
        Self {
            id,
            instance,
            protocols: Vec::new(),
            assignment: Bytes::new(),
            rebalance_timeout: Duration::ZERO,
            session_timeout: Duration::ZERO,
            heard_at: now,
            join: Waiter(None),
            sync: Waiter(None),
        }
    }

    /// Takes on what `request` says, and tells whether the protocols changed.
    pub fn update(&mut self, request: &JoinGroupRequest, now: Instant) -> bool {
        self.heard_at = now;
        self.session_timeout = millis(request.session_timeout_ms);
        self.rebalance_timeout = match request.rebalance_timeout_ms {
            // Version 0 has none.
            ..0 => self.session_timeout,
            timeout => millis(timeout),
        };
        let changed = self.protocols != request.protocols;
        self.protocols.clone_from(&request.protocols);
        changed
    }

    /// A member that waits for the coordinator can't send heartbeats, and doesn't expire.
    pub fn expiry(&self) -> Option<Instant> {
        let is_waiting = self.join.is_waiting() || self.sync.is_waiting();
        (!is_waiting).then(|| self.heard_at + self.session_timeout)
    }

    /// Ends its waiting requests with `error`.
    pub fn turn_away(&mut self, error: ResponseError) {
        self.join.answer(Err(error));
        self.sync.answer(Err(error));
    }

    pub fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        let found = self
            .protocols
            .iter()
            .find(|offered| offered.name == *protocol);
        found.map(|offered| &offered.metadata)
    }

    pub fn describe(&self, protocol: &StrBytes) -> JoinGroupResponseMember {
        JoinGroupResponseMember::default()
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance.clone())
            .with_metadata(self.metadata(protocol).cloned().unwrap_or_default())
    }
}
