//! `redial config`.

use std::io::{self, Write};

use redial::config::{Origin, Setting};
use redial::{Config, Printable};
use serde_json::{Map, Value, json};

use crate::output::{self, BOLD, DIM};
use crate::{Failure, Options};

/// Where the origins line up, unless a setting is longer.
const ORIGIN_COLUMN: usize = 56;

/// Show the settings in force and where each came from, with secrets masked
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  redial config -F client.properties --changed
  KAFKA_LINGER_MS=20 redial config --env-prefix KAFKA_ --json")]
pub struct Args {
    /// Leave out the settings that nothing sets
    #[arg(long)]
    changed: bool,
}

pub fn run(args: Args, options: &Options) -> Result<(), Failure> {
    let config = options.loader()?.load()?;
    let settings: Vec<_> = config
        .settings()
        .filter(|setting| !args.changed || setting.origin != Origin::Default)
        .collect();
    let printed = if options.json {
        output::json(&as_json(&config, &settings))
    } else {
        print(&config, &settings)
    };
    // Last, so that they don't scroll out of sight.
    config.warnings().iter().for_each(output::warn);
    Ok(printed?)
}

fn as_json(config: &Config, settings: &[Setting]) -> Value {
    let entry = |setting: &Setting| {
        let fields = json!({"value": setting.value, "origin": setting.origin.to_string()});
        (setting.name.to_owned(), fields)
    };
    json!({
        "settings": settings.iter().map(entry).collect::<Map<_, _>>(),
        "warnings": config.warnings().iter().map(ToString::to_string).collect::<Vec<_>>(),
        "without_effect": config.without_effect().collect::<Vec<_>>(),
    })
}

fn print(config: &Config, settings: &[Setting]) -> io::Result<()> {
    let mut out = output::stdout();
    for section in settings.chunk_by(|a, b| a.section == b.section) {
        writeln!(out, "{BOLD}{}{BOLD:#}", section[0].section)?;
        for setting in section {
            let pair = format!("{} = {}", setting.name, Printable(&setting.value));
            let origin = &setting.origin;
            let style = if *origin == Origin::Default {
                DIM
            } else {
                BOLD
            };
            writeln!(out, "  {pair:ORIGIN_COLUMN$}  {style}({origin}){style:#}")?;
        }
    }
    for (index, name) in config.without_effect().enumerate() {
        if index == 0 {
            writeln!(out, "{BOLD}Accepted, but without effect here{BOLD:#}")?;
        }
        writeln!(out, "  {}", Printable(name))?;
    }
    Ok(())
}
