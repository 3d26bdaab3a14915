//! Says why a client can't connect, and how to fix it.
//!
//! A client stops at the first address that works. The [`Doctor`] tries every address of every
//! bootstrap name and every advertised broker, and changes nothing on the cluster.
//!
//! ```no_run
//! # async fn check() -> redial::Result<()> {
//! use redial::Config;
//! use redial::doctor::Doctor;
//!
//! let report = Doctor::new(Config::new("kafka.example.com:9092")?).run().await?;
//! for finding in &report.findings {
//!     println!("{} {}: {}", finding.severity, finding.code, finding.message);
//! }
//! # Ok(())
//! # }
//! ```

mod finding;
mod instruments;
mod logins;
mod mapping;
mod report;
mod rules;
mod survey;
mod watch;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

pub use finding::{Code, Finding, Severity};
pub use report::{AddressCheck, HostCheck, Report};
pub use watch::Watch;

use crate::dns::Resolver;
use crate::{ClientBuilder, Config, Result};
use instruments::Instruments;
use watch::Memory;

type Adjust = Arc<dyn Fn(ClientBuilder) -> ClientBuilder + Send + Sync>;

/// Checks a cluster as a client with the given settings would see it.
pub struct Doctor {
    config: Config,
    time_limit: Duration,
    adjust: Option<Adjust>,
    reference: Option<Box<dyn FnOnce(ClientBuilder) -> ClientBuilder + Send + Sync>>,
}

impl Doctor {
    /// A doctor for the clients that use `config`.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            time_limit: Duration::from_secs(5),
            adjust: None,
            reference: None,
        }
    }

    /// Sets how long the whole check may take: 5 s unless set, and a day at most.
    ///
    /// A lookup gets 24% of it and an address 40%, unless the settings allow them less.
    #[must_use]
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit.min(Duration::from_secs(24 * 3600));
        self
    }

    /// Gives each client that the doctor makes a resolver, connector or token provider of yours.
    #[must_use]
    pub fn with_clients(
        mut self,
        adjust: impl Fn(ClientBuilder) -> ClientBuilder + Send + Sync + 'static,
    ) -> Self {
        self.adjust = Some(Arc::new(adjust));
        self
    }

    /// Compares the client's DNS answers with those of `resolver`.
    ///
    /// Without this they are compared with the operating system's, unless the client has name
    /// servers of its own or comes from [`with_clients`](Self::with_clients).
    #[must_use]
    #[doc(hidden)]
    pub fn compare_dns_with(mut self, resolver: impl Resolver) -> Self {
        self.reference = Some(Box::new(|builder| builder.resolver(resolver)));
        self
    }

    /// Runs the check. Dropping the future ends it.
    ///
    /// # Errors
    ///
    /// Only if the settings are unusable. What is wrong with the cluster is in the report.
    pub async fn run(self) -> Result<Report> {
        self.check(None).await
    }

    /// For running the check again and again.
    pub fn watch(self) -> Watch {
        Watch::new(self)
    }

    async fn check(self, memory: Option<Memory>) -> Result<Report> {
        let started = Instant::now();
        // The rest is for starting up and for reporting.
        let deadline = started + self.time_limit * 94 / 100;
        let instruments = Instruments::new(self, memory)?;
        let config = instruments.client.config();
        let hosts = survey::run(&instruments, deadline).await;
        let mut report = Report::new(hosts, config, instruments.known_brokers());
        // The search logs in many times, which a watch would do at every check.
        if instruments.memory.is_none() {
            report.found_at = mapping::find(&instruments.client, &report, deadline).await;
        }
        report.findings = rules::findings(&report, config, SystemTime::now());
        report.elapsed = started.elapsed();
        Ok(report)
    }
}

impl fmt::Debug for Doctor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Doctor")
            .field("config", &self.config)
            .field("time_limit", &self.time_limit)
            .finish_non_exhaustive()
    }
}
