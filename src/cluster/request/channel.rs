//! One connection, in the hands of a caller who needs order.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::connection::{ApiRequest, Connection, Reply};
use crate::diagnostics::{Peer, Result};
use crate::wire::api::Repeat;

/// One ready connection, for requests of type `R`.
///
/// Requests go out in the order that they are submitted, and the channel repeats none. It does
/// not follow a failover: after an error, get a new one from [`Client::channel`](crate::Client::channel).
pub struct Channel<R> {
    connection: Arc<Connection>,
    versions: RangeInclusive<i16>,
    request: PhantomData<fn(R)>,
}

impl<R: ApiRequest> Channel<R> {
    pub(in crate::cluster) fn new(connection: Arc<Connection>) -> Result<Self> {
        Ok(Self {
            versions: connection.versions_of::<R>()?,
            connection,
            request: PhantomData,
        })
    }

    /// The versions of `R` that both the broker and this client speak.
    pub fn versions(&self) -> RangeInclusive<i16> {
        self.versions.clone()
    }

    /// The level at which the cluster had a feature, such as `transaction.version`, when the
    /// connection was made. It is 0 for one that is off or unknown.
    pub fn feature_level(&self, feature: &str) -> i16 {
        self.connection.versions.feature_level(feature)
    }

    /// Where the connection leads.
    pub fn peer(&self) -> &Peer {
        &self.connection.peer
    }

    /// Whether the connection still takes requests.
    pub fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    /// Whether the connection owes an answer and has gone quiet.
    pub fn is_suspect(&self) -> bool {
        self.connection.is_suspect()
    }

    /// Waits until fewer than `max.in.flight.requests.per.connection` are out, and queues the request.
    ///
    /// Cancel-safe: dropped before it returns, it sends nothing. With `acks=0` the reply is an
    /// empty response, given once the request is written.
    pub async fn submit(&self, request: &R, version: i16) -> Result<Reply<R>> {
        self.connection
            .submit(request, version, Repeat::Never)
            .await
    }

    /// As [`submit`](Self::submit), for a caller who sends the request again after a failover.
    ///
    /// If the request is safe to repeat, as reads and idempotent batches are, the client leaves a
    /// failing path much sooner. To find out, it may send the broker a copy of the request.
    pub async fn submit_repeatable(&self, request: &R, version: i16) -> Result<Reply<R>> {
        self.connection
            .submit(request, version, Repeat::Freely)
            .await
    }
}

impl<R> Clone for Channel<R> {
    fn clone(&self) -> Self {
        Self {
            connection: Arc::clone(&self.connection),
            versions: self.versions.clone(),
            request: PhantomData,
        }
    }
}

impl<R> fmt::Debug for Channel<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel")
            .field("peer", &self.connection.peer)
            .field("versions", &self.versions)
            .finish()
    }
}
