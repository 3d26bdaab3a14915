//! Messages whose type is known only at run time, as in a capture.

use std::any::Any;
use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{self, ApiVersionsRequest};
use kafka_protocol::protocol::Request;

use super::schema::with_requests;
use super::{DecodeError, EncodeError, decode_response, encode_response, handshake};
use crate::config::Limits;

/// A response of any API. Print it with `{:?}`, or [`downcast`](Self::downcast_ref) it.
pub struct AnyResponse {
    body: Box<dyn Body>,
    version: i16,
    encode: fn(&Self, i32) -> Result<BytesMut, EncodeError>,
}

trait Body: Any + Debug + Send + Sync {}

impl<T: Any + Debug + Send + Sync> Body for T {}

impl AnyResponse {
    /// Reads a frame without its length prefix. A response doesn't name its API or version, so
    /// take them from the request with the same correlation id.
    ///
    /// ```
    /// use redial::config::Limits;
    /// use redial::protocol::messages::{ApiKey, HeartbeatResponse};
    /// use redial::wire::AnyResponse;
    ///
    /// let frame = vec![0, 0, 0, 7, 0, 27];
    /// let any = AnyResponse::decode(frame.into(), ApiKey::Heartbeat as i16, 0, &Limits::default())?;
    /// assert_eq!(any.downcast_ref::<HeartbeatResponse>().unwrap().error_code, 27);
    /// # Ok::<(), redial::wire::DecodeError>(())
    /// ```
    // Inline, so that only programs which call this pay to compile every API's decoder.
    #[inline]
    pub fn decode(
        frame: Bytes,
        api_key: i16,
        version: i16,
        limits: &Limits,
    ) -> Result<Self, DecodeError> {
        let version = match api_key {
            ApiVersionsRequest::KEY => handshake::layout_of(&frame, version),
            _ => version,
        };
        macro_rules! dispatch {
            ($($request:ident,)*) => {
                match api_key {
                    $(messages::$request::KEY => {
                        let body = decode_response::<messages::$request>(frame, version, limits)?;
                        Ok(Self::new::<messages::$request>(body, version))
                    })*
                    _ => Err(DecodeError::UnknownApi(api_key)),
                }
            };
        }
        with_requests!(dispatch)
    }

    /// The response, if it is a `T`.
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        (&*self.body as &dyn Any).downcast_ref()
    }

    /// Writes the response in the version that it was read in, with its length prefix.
    pub fn encode(&self, correlation_id: i32) -> Result<BytesMut, EncodeError> {
        (self.encode)(self, correlation_id)
    }

    fn new<R>(body: R::Response, version: i16) -> Self
    where
        R: Request<Response: Body>,
    {
        Self {
            body: Box::new(body),
            version,
            encode: |this, correlation_id| {
                let body = this
                    .downcast_ref()
                    .expect("the body was stored as this type");
                encode_response::<R>(body, this.version, correlation_id)
            },
        }
    }
}

impl Debug for AnyResponse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.body.fmt(f)
    }
}
