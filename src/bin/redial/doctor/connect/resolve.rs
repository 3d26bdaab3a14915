//! Asks DNS about advertised names, for `--resolve`.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use redial::Client;
use redial::config::Endpoint;

use super::checks::Lookups;
use crate::{Failure, Options};

const MAX_AT_ONCE: usize = 256;

pub async fn look_up(
    names: BTreeSet<&str>,
    timeout: Duration,
    options: &Options,
) -> Result<Lookups, Failure> {
    // Only `-X` counts: the files and the environment describe workers, and not this client.
    let only_properties = Options {
        bootstrap: Vec::new(),
        files: Vec::new(),
        env_prefix: None,
        properties: options.properties.clone(),
        ..*options
    };
    let mut config = only_properties.loader()?.load()?;
    config.dns_timeout = config.dns_timeout.min(timeout);
    // A client needs one, though this client never connects.
    config.bootstrap_servers = vec![Endpoint::new("localhost", 9092)];
    let client = &Client::new(config)?;
    let lookups = stream::iter(names)
        .map(|name| async move { (name.to_owned(), client.resolve(name).await.map(drop)) });
    Ok(lookups.buffer_unordered(MAX_AT_ONCE).collect().await)
}
