//! `redial demo`: the defaults beside a client that lacks them, against the test kit.

mod connecting;
mod producing;

use std::io::{self, Write};

use anstyle::Style;
use redial::Config;
use redial::testkit::{Cluster, Network};

use crate::output::{self, BOLD, DIM};
use crate::{Failure, Options};

const HOST: &str = "kafka.test";

/// Watch a client get past dead and hung paths; needs no Kafka and no network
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
    for act in producing::ACTS {
        act.show().await?;
    }
    writeln!(
        output::stdout(),
        "\nNow try your own cluster: {BOLD}redial probe -b HOST:PORT{BOLD:#}"
    )?;
    Ok(())
}

fn network() -> Network {
    Network::loopback().unwrap_or_else(|_| Network::memory())
}

/// A setting that turns off what an act shows, and its default.
#[derive(Clone, Copy)]
struct Contrast {
    name: &'static str,
    values: [&'static str; 2],
}

const LOOKUP: Contrast = Contrast {
    name: "client.dns.lookup",
    values: ["default", "use_all_dns_ips"],
};

const UNSET: &str = "unset";

const LIVENESS: Contrast = Contrast {
    name: "liveness.suspect.ms",
    values: ["off", UNSET],
};

impl Contrast {
    fn config(self, cluster: &Cluster, side: usize) -> Result<Config, Failure> {
        Ok(match self.values[side] {
            UNSET => cluster.config(),
            value => cluster.config().with(self.name, value)?,
        })
    }

    fn title(self, text: &str) -> io::Result<()> {
        writeln!(output::stdout(), "\n{BOLD}{text}{BOLD:#}\n")?;
        let values = self.values.map(|value| (BOLD, value.into()));
        row(&format!("{} =", self.name), values)
    }
}

/// What one mode did, and how to show it.
type Cell = (Style, String);

fn row(label: &str, [(left_style, left), (right_style, right)]: [Cell; 2]) -> io::Result<()> {
    writeln!(
        output::stdout(),
        "  {label:<29}{left_style}{left:<26}{left_style:#} {right_style}{right}{right_style:#}"
    )
}
