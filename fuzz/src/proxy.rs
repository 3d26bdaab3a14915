//! The proxy, with a client that sends arbitrary bytes.

use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use futures_util::stream::{self, StreamExt};
use redial::net::Socket;
use redial::protocol::messages::ApiKey;
use redial::proxy::{Binder, Listener, Proxy, ProxyConfig};
use redial::testkit::Network;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::connection::peer;
use super::memory::{KIB, MIB, within};
use super::samples;
use super::schema::APIS;

const PATIENCE: Duration = Duration::from_secs(10);

/// Gives the first port its one client.
struct OneClient(Mutex<Option<Box<dyn Socket>>>);

impl Binder for OneClient {
    fn bind(&self, address: SocketAddr) -> io::Result<Listener> {
        let client = self.0.lock().unwrap().take().map(|it| Ok((it, address)));
        Ok(Listener::new(
            address,
            stream::iter(client).chain(stream::pending()),
        ))
    }
}

/// The client gets only whole frames, with no broker's name in them unless it sent that itself.
/// Memory is bounded, and no task is left behind.
pub fn check(input: &[u8]) {
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    within(2 * MIB + 4 * KIB * input.len(), || {
        runtime.block_on(async {
            let replies = converse(input.to_vec()).await;
            let mut rest = &replies[..];
            while let Some((length, after)) = rest.split_first_chunk()
                && rest != b"\x15\x03\x03\0\x02\x02\x28"
            {
                rest = &after[u32::from_be_bytes(*length) as usize..];
            }
            let names_broker = |bytes| peer::find(bytes, b"b1.kafka.test").is_some();
            assert!(!names_broker(&replies) || names_broker(input));
            sleep(PATIENCE).await;
            assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
        });
    });
}

async fn converse(input: Vec<u8>) -> Vec<u8> {
    let network = Network::memory();
    let cluster = network.cluster(1);
    let client = network.client(cluster.config()).build().unwrap();
    let (done, replies) = oneshot::channel();
    let socket = peer::pipe(async move |stream| {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut replies = Vec::new();
        let talk =
            async { tokio::join!(writer.write_all(&input), reader.read_to_end(&mut replies)) };
        let _ = timeout(PATIENCE, talk).await;
        done.send(replies).unwrap();
        Ok(())
    });
    let config = ProxyConfig::new(([127, 0, 0, 1], 19092).into());
    let proxy = Proxy::bind_with(&client, config, OneClient(Mutex::new(Some(socket)))).unwrap();
    let mut heard = Vec::new();
    proxy.run(async { heard = replies.await.unwrap() }).await;
    heard
}

/// One request of each API, in its oldest and its newest version.
pub fn seeds() -> Vec<Vec<u8>> {
    let (random, mut seeds) = (&mut Rng::with_seed(0), Vec::new());
    for api in APIS {
        for version in [*api.request.versions.start(), *api.request.versions.end()] {
            let is_flexible = ApiKey::try_from(api.key)
                .unwrap()
                .request_header_version(version)
                > 1;
            let header = [api.key, version, 0, 7, -1].map(i16::to_be_bytes).concat();
            let body = samples::message(&api.request, version, random);
            let frame = [header, vec![0; is_flexible.into()], body.to_vec()].concat();
            seeds.push([&(frame.len() as u32).to_be_bytes(), &frame[..]].concat());
        }
    }
    seeds
}
