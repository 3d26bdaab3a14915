//! `redial demo`: the two lookup modes side by side, against the test kit.

mod connecting;
mod producing;

use std::io::{self, Write};

use anstyle::Style;
use redial::Config;
use redial::config::DnsLookup;
use redial::testkit::{Cluster, Network};

use crate::output::{self, BOLD, DIM};
use crate::{Failure, Options};

const HOST: &str = "kafka.test";

/// Watch a client get past dead addresses; needs no Kafka and no network
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  redial demo\n  redial demo -v    With the client's log")]
pub struct Args {}

pub async fn run(_: Args, options: &Options) -> Result<(), Failure> {
    let has_settings = !(options.bootstrap.is_empty()
        && options.files.is_empty()
        && options.properties.is_empty());
    if has_settings || options.env_prefix.is_some() || options.json {
        output::warn("demo runs its own cluster at default settings, and prints only text");
    }
    let network = network();
    let place = if network.dns().server().is_some() {
        "on loopback sockets"
    } else {
        "in memory"
    };
    writeln!(
        output::stdout(),
        "{DIM}A fake DNS server and broker, {place}. Every figure comes from this run.{DIM:#}"
    )?;
    connecting::show(&network).await?;
    producing::show().await?;
    writeln!(
        output::stdout(),
        "\nNow try your own cluster: {BOLD}redial probe -b HOST:PORT{BOLD:#}"
    )?;
    Ok(())
}

fn network() -> Network {
    Network::loopback().unwrap_or_else(|_| Network::memory())
}

fn config(cluster: &Cluster, lookup: DnsLookup) -> Config {
    let mut config = cluster.config();
    config.client_dns_lookup = lookup;
    config
}

fn title(text: &str) -> io::Result<()> {
    writeln!(output::stdout(), "\n{BOLD}{text}{BOLD:#}\n")?;
    row(
        "client.dns.lookup =",
        [(BOLD, "default".into()), (BOLD, "use_all_dns_ips".into())],
    )
}

/// What one mode did, and how to show it.
type Cell = (Style, String);

fn row(label: &str, [(left_style, left), (right_style, right)]: [Cell; 2]) -> io::Result<()> {
    writeln!(
        output::stdout(),
        "  {label:<29}{left_style}{left:<26}{left_style:#} {right_style}{right}{right_style:#}"
    )
}
