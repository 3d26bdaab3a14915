//! A broker's side of one connection: a request at a time, as in Kafka.

use std::error::Error;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep};

use super::api;
use super::intercept::Plan;
use super::login::Session;
use super::quota::LONGEST_REQUEST_PAUSE;
use super::state::Shared;
use crate::config::Limits;
use crate::wire::{self, DecodeError, EncodeError, handshake};

/// Why a broker closes a connection.
pub(super) type Hangup = Box<dyn Error + Send + Sync>;

/// A request that a broker has read.
pub(super) struct Incoming {
    pub shared: Arc<Shared>,
    pub broker: i32,
    pub connection: u64,
    pub session: Arc<Mutex<Session>>,
    pub header: RequestHeader,
    pub body: Bytes,
    pub exceeds_request_quota: bool,
    throttle: Mutex<Duration>,
}

impl Incoming {
    pub fn key(&self) -> i16 {
        self.header.request_api_key
    }

    pub fn version(&self) -> i16 {
        self.header.request_api_version
    }

    pub fn client_id(&self) -> &str {
        self.header.client_id.as_deref().unwrap_or_default()
    }

    /// What the reply reports, and how long the connection is ignored after it.
    pub fn throttle(&self) -> Duration {
        *self.throttle.lock()
    }

    /// Of several quotas, the one with the longest pause counts.
    pub fn throttle_for(&self, pause: Duration) {
        let mut throttle = self.throttle.lock();
        *throttle = pause.max(*throttle);
    }

    pub fn decode<R: Request>(&self) -> Result<R, DecodeError> {
        if self.response_version() == self.version() {
            wire::decode_request(self.body.clone(), self.version(), &Limits::default())
        } else {
            // `kafka-protocol` can't read ApiVersions v5, so it appears as an empty request.
            wire::decode_request(Bytes::new(), 0, &Limits::default())
        }
    }

    pub fn encode<R: Request>(&self, response: &R::Response) -> Result<Bytes, EncodeError> {
        wire::encode_response::<R>(
            response,
            self.response_version(),
            self.header.correlation_id,
        )
        .map(Bytes::from)
    }

    pub fn response_version(&self) -> i16 {
        if self.key() == ApiKey::ApiVersions as i16 {
            handshake::response_version(self.version())
        } else {
            self.version()
        }
    }
}

pub(super) async fn serve(
    shared: Arc<Shared>,
    broker: i32,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) {
    let (run, number) = {
        let mut state = shared.lock();
        state.connections += 1;
        (state.node(broker).run.clone(), state.connections)
    };
    let mut connection = Connection {
        shared,
        broker,
        number,
        session: Arc::default(),
        stream,
    };
    tokio::select! {
        biased;
        () = run.cancelled() => {}
        Err(reason) = connection.run() => {
            tracing::debug!(broker, %reason, "a fake broker closes a connection");
            // TLS tells a close from a cut only by this.
            let _ = connection.stream.shutdown().await;
        }
    }
}

struct Connection<S> {
    shared: Arc<Shared>,
    broker: i32,
    number: u64,
    session: Arc<Mutex<Session>>,
    stream: S,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    async fn run(&mut self) -> Result<(), Hangup> {
        loop {
            let frame = self.read_frame().await?;
            self.sit_out_stall().await;
            let incoming = self.admit(frame)?;
            let reply = self.reply_to(&incoming).await?;
            self.sit_out_stall().await;
            self.stream.write_all(&reply).await?;
            self.stream.flush().await?;
            if *self.session.lock() == Session::Refused {
                return Err("a login is refused".into());
            }
            if !incoming.throttle().is_zero() {
                sleep(incoming.throttle()).await;
            }
        }
    }

    async fn read_frame(&mut self) -> Result<Bytes, Hangup> {
        let length = self.stream.read_u32().await? as usize;
        if length > Limits::default().frame_bytes {
            return Err(format!("a request claims {length} bytes").into());
        }
        // Grows as bytes come, so a false length costs nothing.
        let mut frame = Vec::new();
        (&mut self.stream)
            .take(length as u64)
            .read_to_end(&mut frame)
            .await?;
        if frame.len() < length {
            return Err("a request is cut off".into());
        }
        Ok(frame.into())
    }

    async fn sit_out_stall(&mut self) {
        let broker = self.broker;
        let resumed = self.shared.wait(|state| {
            if state.node(broker).stalled {
                ControlFlow::Continue(None)
            } else {
                ControlFlow::Break(())
            }
        });
        resumed.await;
    }

    fn admit(&self, frame: Bytes) -> Result<Incoming, Hangup> {
        let (header, body) = wire::decode_request_header(frame, &Limits::default())?;
        let (key, version) = (header.request_api_key, header.request_api_version);
        self.shared.abort_overdue_transactions();
        let mut state = self.shared.lock();
        *state.node(self.broker).requests.entry(key).or_default() += 1;
        if key != ApiKey::ApiVersions as i16 && !state.versions.offers(key, version) {
            return Err(format!("version {version} of API {key} is not offered").into());
        }
        if state.login_check.is_some() && !self.session.lock().admits(key, Instant::now()) {
            state.requests_outside_sessions += 1;
            return Err(format!("API {key} is used outside a session").into());
        }
        let throttle = state.node(self.broker).throttles.get(&key).copied();
        let client = header.client_id.as_deref().unwrap_or_default();
        let pause = match ApiKey::try_from(key) {
            // Kafka's network threads carry out a login, and know of no quota.
            Ok(ApiKey::SaslHandshake | ApiKey::SaslAuthenticate) => Duration::ZERO,
            _ => state
                .request_quota
                .charge(self.broker, client, 1, Instant::now())
                .min(LONGEST_REQUEST_PAUSE),
        };
        Ok(Incoming {
            shared: self.shared.clone(),
            broker: self.broker,
            connection: self.number,
            session: self.session.clone(),
            header,
            body,
            exceeds_request_quota: !pause.is_zero(),
            throttle: Mutex::new(throttle.unwrap_or_default().max(pause)),
        })
    }

    /// The bytes to send, of which there are none for `acks=0`.
    async fn reply_to(&mut self, incoming: &Incoming) -> Result<Bytes, Hangup> {
        let serve = || api::serve(incoming, None);
        match self.shared.interceptors.plan(incoming)? {
            None => serve().await,
            Some(Plan::Send(bytes)) => Ok(bytes),
            Some(Plan::Error(error)) => api::serve(incoming, Some(error)).await,
            Some(Plan::ErrorAfter(error)) => {
                serve().await?;
                api::serve(incoming, Some(error)).await
            }
            Some(Plan::Edit(edit)) => edit(incoming, serve().await?),
            Some(Plan::Delay(delay)) => {
                sleep(delay).await;
                serve().await
            }
            Some(Plan::DelayReply(delay)) => {
                let reply = serve().await;
                sleep(delay).await;
                reply
            }
            Some(Plan::DropReply) => serve()
                .await
                .and(Err("an interceptor drops the reply".into())),
            Some(Plan::Close) => Err("an interceptor says so".into()),
            Some(Plan::Hang) => {
                tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await?;
                Err("the client has given up".into())
            }
        }
    }
}
