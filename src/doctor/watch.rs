//! Checks one cluster again and again.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::logins::Logins;
use super::{Doctor, Report};
use crate::Result;
use crate::cluster::Metadata;
use crate::diagnostics::Origin;

/// Repeats a [`Doctor`]'s check, and remembers from one to the next.
///
/// It goes on checking the brokers while no bootstrap address answers. With SASL it logs in at
/// each address once, and after that at one address a minute; the other checks stop before the
/// login, and repeat what it showed. After a refusal it tries no login for five minutes, and for
/// twice as long after each further one, up to an hour.
#[derive(Debug)]
pub struct Watch {
    doctor: Doctor,
    memory: Memory,
}

/// What a check takes over from those before it.
#[derive(Clone, Debug, Default)]
pub(super) struct Memory {
    /// What a bootstrap address last said.
    pub brokers: Option<Metadata>,
    pub logins: Arc<Mutex<Logins>>,
}

impl Watch {
    pub(super) fn new(doctor: Doctor) -> Self {
        let memory = Memory::default();
        Self { doctor, memory }
    }

    /// Runs one check, with new clients, so that DNS is asked and stores are read again.
    ///
    /// # Errors
    ///
    /// Only if the settings are unusable, as when a store can't be read just now.
    pub async fn check(&mut self) -> Result<Report> {
        self.memory.logins.lock().begin_check(Instant::now());
        let doctor = Doctor {
            config: self.doctor.config.clone(),
            adjust: self.doctor.adjust.clone(),
            reference: self.doctor.reference.take(),
            time_limit: self.doctor.time_limit,
        };
        let report = doctor.check(Some(self.memory.clone())).await?;
        let bootstrap = report
            .hosts
            .iter()
            .filter(|it| it.origin == Origin::Bootstrap);
        let working = bootstrap
            .flat_map(|it| &it.addresses)
            .filter(|it| report.works(it));
        if let Some(metadata) = working
            .filter_map(|it| it.metadata())
            .find(|it| !it.brokers().is_empty())
        {
            self.memory.brokers = Some(metadata.clone());
        }
        Ok(report)
    }
}
