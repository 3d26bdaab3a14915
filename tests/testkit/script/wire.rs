//! A connection with no client around it.

use std::io;
use std::ops::RangeInclusive;

use bytes::Bytes;
use redial::config::Limits;
use redial::protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use redial::protocol::protocol::Request;
use redial::wire;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Wire {
    pub stream: Box<dyn Stream>,
    pub client_id: &'static str,
    offered: ApiVersionsResponse,
    /// How many versions below the highest to speak.
    age: i16,
}

impl Wire {
    pub fn new(stream: impl Stream + 'static) -> Self {
        Self {
            stream: Box::new(stream),
            client_id: "script",
            offered: ApiVersionsResponse::default(),
            age: 0,
        }
    }

    pub async fn negotiate(mut self, age: i16) -> Self {
        self.offered = self
            .exchange(&ApiVersionsRequest::default(), 0)
            .await
            .unwrap();
        self.age = age;
        self
    }

    pub fn version<R: Request>(&self) -> i16 {
        (self.highest::<R>() - self.age).max(*self.common::<R>().start())
    }

    pub fn highest<R: Request>(&self) -> i16 {
        *self.common::<R>().end()
    }

    fn common<R: Request>(&self) -> RangeInclusive<i16> {
        let ours = wire::supported_versions(R::KEY).unwrap();
        let offered = self
            .offered
            .api_keys
            .iter()
            .find(|api| api.api_key == R::KEY)
            .unwrap();
        offered.min_version.max(*ours.start())..=offered.max_version.min(*ours.end())
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.send(request).await;
        self.receive::<R>().await.unwrap()
    }

    pub async fn send<R: Request>(&mut self, request: &R) {
        self.write(request, self.version::<R>()).await.unwrap();
    }

    pub async fn receive<R: Request>(&mut self) -> io::Result<R::Response> {
        self.read::<R>(self.version::<R>()).await
    }

    pub async fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> io::Result<R::Response> {
        self.write(request, version).await?;
        self.read::<R>(version).await
    }

    pub async fn write<R: Request>(&mut self, request: &R, version: i16) -> io::Result<()> {
        let frame = wire::encode_request(request, version, 7, &self.client_id.into()).unwrap();
        self.stream.write_all(&frame).await
    }

    pub async fn read<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let frame = self.frame().await?;
        Ok(wire::decode_response::<R>(frame, version, &Limits::default()).unwrap())
    }

    pub async fn frame(&mut self) -> io::Result<Bytes> {
        let mut frame = vec![0; self.stream.read_u32().await?.min(1 << 24) as usize];
        self.stream.read_exact(&mut frame).await?;
        Ok(frame.into())
    }
}
