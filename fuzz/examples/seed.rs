//! Writes each target's first inputs to `fuzz/corpus`: from our encoders, and from a conversation
//! with the broker that the argument names. `fuzz/seed` runs this.

use std::error::Error;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{env, fs, io};

use bytes::Bytes;
use redial::config::Limits;
use redial::net::{Connector, Socket};
use redial::protocol::messages::{FetchResponse, JoinGroupResponse, SyncGroupResponse};
use redial::wire::AnyResponse;
use redial::wire::records::Batches;
use redial::{BoxFuture, Client};
use redial_fuzz::connection::{self, NO_LOGIN, OTHER_CONSUMER, peer};
use redial_fuzz::{TARGETS, frames};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    for target in TARGETS {
        save(target.name, "encoded", (target.seeds)())?;
    }
    let Some(broker) = env::args().nth(1) else {
        return Ok(());
    };
    record(&broker, NO_LOGIN, "recorded-classic").await?;
    record(&broker, NO_LOGIN | OTHER_CONSUMER, "recorded-consumer").await
}

async fn record(broker: &str, mode: u8, source: &str) -> Result<(), Box<dyn Error>> {
    let tap = Tap::default();
    let builder = Client::builder(connection::config(broker, mode)).connector(tap.clone());
    connection::drive(builder.connect().await?).await;

    let exchanges = tap.0.lock().unwrap();
    let each = |inputs: fn(&Exchange) -> Vec<Vec<u8>>| exchanges.iter().flat_map(inputs).collect();
    save("frames", source, each(Exchange::frames))?;
    save("batches", source, each(Exchange::batches))?;
    save("group", source, each(Exchange::group_payloads))?;
    let script = exchanges.iter().flat_map(Exchange::reply);
    let input = [mode].into_iter().chain(script).collect();
    Ok(save("connection", source, vec![input])?)
}

fn save(target: &str, source: &str, inputs: Vec<Vec<u8>>) -> io::Result<()> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus");
    fs::create_dir_all(corpus.join(target))?;
    println!("{target}: {} {source}", inputs.len());
    for (index, input) in inputs.iter().enumerate() {
        fs::write(corpus.join(format!("{target}/{source}-{index}")), input)?;
    }
    Ok(())
}

/// A request and its response, without their lengths.
struct Exchange {
    request: Vec<u8>,
    response: Vec<u8>,
}

impl Exchange {
    fn key_and_version(&self) -> (i16, i16) {
        (self.request[1].into(), self.request[3].into())
    }

    fn body<T: Clone + 'static>(&self) -> Option<T> {
        let ((key, version), frame) = (self.key_and_version(), self.response.clone());
        let any = AnyResponse::decode(frame.into(), key, version, &Limits::default()).ok()?;
        any.downcast_ref().cloned()
    }

    fn frames(&self) -> Vec<Vec<u8>> {
        let (key, version) = self.key_and_version();
        let response = frames::response_input(key, version, &self.response);
        vec![frames::request_input(&self.request), response]
    }

    fn batches(&self) -> Vec<Vec<u8>> {
        let topics = self.body::<FetchResponse>().unwrap_or_default().responses;
        let partitions = topics.into_iter().flat_map(|topic| topic.partitions);
        let batches = partitions.filter_map(|p| p.records).flat_map(Batches::new);
        batches.flatten().map(|b| b.bytes().to_vec()).collect()
    }

    fn group_payloads(&self) -> Vec<Vec<u8>> {
        let members = self.body::<JoinGroupResponse>().unwrap_or_default().members;
        let assignment = self.body::<SyncGroupResponse>().map(|sync| sync.assignment);
        let subscriptions = members.into_iter().map(|member| member.metadata);
        subscriptions.chain(assignment).map(Bytes::into).collect()
    }

    fn reply(&self) -> Vec<u8> {
        let length = (self.response.len() as u32).to_be_bytes();
        let frame = [&length, &[0; 4], &self.response[4..]].concat();
        peer::reply(self.key_and_version().0, &frame)
    }
}

/// Connects over TCP, and keeps all that passes.
#[derive(Clone, Default)]
struct Tap(Arc<Mutex<Vec<Exchange>>>);

impl Connector for Tap {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let broker = TcpStream::connect(address).await?;
            broker.set_nodelay(true)?;
            Ok(peer::pipe(|client| self.clone().relay(client, broker)))
        })
    }
}

impl Tap {
    async fn relay(self, mut client: DuplexStream, mut broker: TcpStream) -> io::Result<()> {
        loop {
            let request = read_frame(&mut client).await?;
            broker.write_u32(request.len() as u32).await?;
            broker.write_all(&request).await?;
            let response = read_frame(&mut broker).await?;
            client.write_u32(response.len() as u32).await?;
            client.write_all(&response).await?;
            self.0.lock().unwrap().push(Exchange { request, response });
        }
    }
}

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}
