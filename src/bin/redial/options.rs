//! The options that every subcommand takes, and the settings that they add up to.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches};
use redial::Config;
use redial::config::{Loader, Origin, Role};

use crate::{Failure, output};

// A doc comment here would replace each subcommand's own description.
#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Common options", next_display_order = 100)]
pub struct Options {
    /// Bootstrap servers, as host:port with commas between
    #[arg(
        short = 'b',
        long,
        value_name = "HOSTS",
        visible_alias = "bootstrap-server"
    )]
    pub bootstrap: Vec<String>,

    /// Read settings from a Java properties, librdkafka or .env file; repeatable
    #[arg(
        short = 'F',
        long = "file",
        value_name = "FILE",
        alias = "command-config"
    )]
    pub files: Vec<PathBuf>,

    /// Set one setting, such as client.dns.lookup=default; repeatable
    #[arg(short = 'X', long = "set", value_name = "KEY=VALUE")]
    pub properties: Vec<String>,

    /// Read settings from the environment variables that start with this, such as KAFKA_
    #[arg(long, value_name = "PREFIX", overrides_with = "env_prefix")]
    pub env_prefix: Option<String>,

    /// Print results as JSON
    #[arg(long, overrides_with = "json")]
    pub json: bool,

    /// Log to stderr; -vv and -vvv log more
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,

    /// Leave out warnings, notes and progress; errors are still printed
    #[arg(short, long, overrides_with = "quiet")]
    pub quiet: bool,
}

impl Options {
    /// Gives these options to `command` and to every command under it.
    ///
    /// With clap's own `global`, an `-X` after the subcommand would discard those before it.
    pub fn add_to(command: Command) -> Command {
        Self::augment_args(command).mut_subcommands(Self::add_to)
    }

    /// Joins the options from before and after each subcommand, in the order written.
    pub fn gather(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut options = Self::from_arg_matches(matches)?;
        if let Some((_, inner)) = matches.subcommand() {
            let later = Self::gather(inner)?;
            options.bootstrap.extend(later.bootstrap);
            options.files.extend(later.files);
            options.properties.extend(later.properties);
            options.env_prefix = later.env_prefix.or(options.env_prefix);
            options.json |= later.json;
            options.quiet |= later.quiet;
            options.verbose = options.verbose.saturating_add(later.verbose);
        }
        Ok(options)
    }

    /// The settings for a client that neither produces nor consumes. Their warnings go to stderr.
    pub fn config(&self) -> Result<Config, Failure> {
        self.config_for(None, [], |_| Ok(()))
    }

    /// Like [`config`](Self::config), with a subcommand's role and its own flags, as
    /// `(flag, setting, value)`. What `check` refuses is not also warned about.
    pub fn config_for<'a>(
        &self,
        role: Option<Role>,
        flags: impl IntoIterator<Item = (&'a str, &'a str, &'a str)>,
        check: impl FnOnce(&mut Config) -> Result<(), Failure>,
    ) -> Result<Config, Failure> {
        let others = [Role::Producer, Role::Consumer].into_iter();
        let others = others.filter(|it| Some(*it) != role);
        let mut loader = others.fold(self.loader()?, Loader::without);
        for (flag, name, value) in flags {
            loader = loader.property(name, value, Origin::Flag(flag.into()));
        }
        let mut config = loader.load()?;
        check(&mut config)?;
        config.warnings().iter().for_each(output::warn);
        if config.bootstrap_servers.is_empty() {
            return Err(Failure::usage(
                "bootstrap.servers is not set; give -b HOST:PORT, -F FILE or --env-prefix PREFIX",
            ));
        }
        Ok(config)
    }

    /// Every source of settings, weakest first.
    pub fn loader(&self) -> Result<Loader, Failure> {
        let mut loader = Loader::new();
        for path in &self.files {
            loader = match &self.env_prefix {
                Some(prefix) => loader.file_with_prefix(path, prefix)?,
                None => loader.file(path)?,
            };
        }
        if let Some(prefix) = &self.env_prefix {
            loader = loader.env(prefix)?;
        }
        for property in &self.properties {
            let (name, value) = split_property(property)?;
            loader = loader.property(name, value, Origin::Flag("-X".into()));
        }
        if !self.bootstrap.is_empty() {
            let servers = self.bootstrap.join(",");
            loader = loader.property("bootstrap.servers", servers, Origin::Flag("-b".into()));
        }
        Ok(loader)
    }
}

/// Splits `key=value`. Unlike clap's errors, this one leaves out what may be a password.
fn split_property(property: &str) -> Result<(&str, &str), Failure> {
    let property = property.trim_start();
    let is_name_char = |c: char| c.is_alphanumeric() || "._-".contains(c);
    let (name, rest) = property.split_at(
        property
            .find(|c| !is_name_char(c))
            .unwrap_or(property.len()),
    );
    match rest.trim_start().strip_prefix('=') {
        Some(value) if !name.is_empty() => Ok((name, value)),
        _ if name.contains('.') => Err(Failure::usage(format!("-X {name}: expected KEY=VALUE"))),
        _ => Err(Failure::usage("-X: expected KEY=VALUE")),
    }
}

/// Masks a stray word that may be a password, as in `-X sasl.password = word`.
pub fn hide_secrets(mut error: clap::Error) -> clap::Error {
    let words: Vec<_> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let first_secret = words.iter().position(|word| word.contains("password"));
    let doubtful = &words[first_secret.unwrap_or(words.len())..];
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(stray)) = error.get(kind)
            && doubtful.contains(stray)
            && !stray.starts_with('-')
        {
            error.insert(kind, ContextValue::String("[hidden]".into()));
        }
    }
    error
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    match text.strip_suffix('s').unwrap_or(text).parse() {
        Ok(seconds @ 0.1..=3600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected seconds, from 0.1 to 3600"),
    }
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs();
    let found = found.map_err(|error| format!("{error}; expected one such as 127.0.0.1:19092"))?;
    (found.min_by_key(SocketAddr::is_ipv6)).ok_or_else(|| "the host has no address".to_owned())
}
