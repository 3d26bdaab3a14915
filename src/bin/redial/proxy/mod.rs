//! `redial proxy`

mod pages;

use std::io::Write;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use redial::Client;
use redial::proxy::{Proxy, ProxyConfig, ProxyError};
use tokio::sync::watch;

use crate::interrupts::Interrupts;
use crate::options::address;
use crate::{Failure, Options, output};

const EXAMPLES: &str = "\
Examples:
  redial proxy -b kafka.example.com:9092 --listen 127.0.0.1:19092
  redial proxy -F client.properties --listen 127.0.0.1:19092 --metrics 127.0.0.1:9404

The application then sets bootstrap.servers=127.0.0.1:19092, and drops its own security settings.";

/// Give this failover to Kafka clients in any language
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where applications bootstrap, such as 127.0.0.1:19092
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    listen: SocketAddr,

    /// The brokers' ports [default: the 1,000 after that of --listen]
    #[arg(long, value_name = "FIRST-LAST", value_parser = ports)]
    ports: Option<RangeInclusive<u16>>,

    /// The host that applications are told to dial [default: that of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,

    /// Listen beyond loopback. Whoever reaches the proxy acts with its credentials
    #[arg(long)]
    allow_remote: bool,

    /// Serve /metrics, /live and /ready over HTTP
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    metrics: Option<SocketAddr>,

    /// The most client connections at once [default: 10000]
    #[arg(long, value_name = "COUNT")]
    max_connections: Option<usize>,

    /// The memory for all requests and replies on their way [default: 256]
    #[arg(long, value_name = "MIB")]
    memory: Option<usize>,
}

pub async fn run(args: Args, options: &Options) -> Result<(), Failure> {
    let mut config = ProxyConfig::new(args.listen);
    (config.ports, config.advertise) = (args.ports, args.advertise);
    config.allow_remote = args.allow_remote;
    config.max_connections = args.max_connections.unwrap_or(config.max_connections);
    config.memory_bytes =
        (args.memory).map_or(config.memory_bytes, |it| it.saturating_mul(1 << 20));

    allow_many_sockets();
    let mut interrupts = Interrupts::new()?;
    let client = Client::new(options.config()?)?;
    let proxy = Proxy::bind(&client, config)?;
    let (stop, mut is_stopping) = watch::channel(false);
    let metrics = match args.metrics {
        Some(address) => Some(pages::start(address, client.clone(), stop.subscribe()).await?),
        None => None,
    };
    announce(proxy.address(), metrics, options.json);

    let signals = async {
        interrupts.next().await;
        stop.send_replace(true);
        interrupts.next().await;
    };
    tokio::select! {
        biased;
        () = signals => Err(Failure::failed("interrupted twice; requests in flight were cut off")),
        () = proxy.run(async { drop(is_stopping.changed().await) }) => Ok(()),
    }
}

/// A service goes on whether or not anyone reads its stdout.
fn announce(listen: SocketAddr, metrics: Option<SocketAddr>, json: bool) {
    let _ = match metrics {
        _ if json => output::json(&serde_json::json!({ "listen": listen, "metrics": metrics })),
        Some(at) => writeln!(
            output::stdout(),
            "listening on {listen}, with metrics on {at}"
        ),
        None => writeln!(output::stdout(), "listening on {listen}"),
    };
}

/// Each client takes two, and the usual soft limit is 1,024.
fn allow_many_sockets() {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
        // If this fails, running out is logged when it happens.
        let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most));
    }
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first @ 1..), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected two ports from 1 to 65535, the lower first, such as 19100-19199"),
    }
}

impl From<ProxyError> for Failure {
    fn from(error: ProxyError) -> Self {
        match error {
            ProxyError::Config(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
