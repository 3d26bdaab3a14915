//! Settings that only a producer or only a consumer uses, and so only it refuses.

use std::collections::BTreeMap;

use super::{
    Config, ConfigError, ConsumerConfig, GroupProtocol, ProducerConfig, Warning, foreign, table,
};

/// A part of a client that has settings of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Writing records.
    Producer,
    /// Reading records.
    Consumer,
}

impl Role {
    /// The only role that uses the setting `name`.
    pub(super) fn of(name: &str) -> Option<Self> {
        let Some(row) = table::find(name) else {
            return foreign::role(name);
        };
        let section = table::SECTIONS
            .iter()
            .find(|section| section.rows.iter().any(|it| it.name == row.name))?;
        match section.title {
            "Producer" => Some(Self::Producer),
            "Consumer" => Some(Self::Consumer),
            _ => None,
        }
    }
}

/// A role's settings that can't be honoured, by name. The field of such a setting has its default,
/// until the program assigns another value in place of the refused one.
pub(crate) type Refusals = BTreeMap<String, ConfigError>;

impl ProducerConfig {
    /// Fails if a setting asks for what a `Producer` can't do, as `transactional.id` does.
    /// Every send then fails with this error.
    pub fn check_send(&self) -> Result<(), ConfigError> {
        first(self.refused())?;
        let problem = "is set, but only a TransactionalProducer writes in transactions";
        match self.transactional_id {
            Some(_) => Err(ConfigError::new("transactional.id", problem)),
            None => Ok(()),
        }
    }

    /// Fails if the settings rule transactions out. A `TransactionalProducer` then does too.
    pub fn check_transactions(&self) -> Result<(), ConfigError> {
        first(self.refused())?;
        let problem = match self.transactional_id.as_deref() {
            None | Some("") => "is not set",
            Some(_) if self.idempotent() => return Ok(()),
            Some(_) => "needs acks=all, retries above 0, and enable.idempotence left on",
        };
        Err(ConfigError::new("transactional.id", problem))
    }

    fn refused(&self) -> impl Iterator<Item = &ConfigError> {
        let is_in_force = |name: &str| match name {
            "partitioner" => self.partitioner == Self::default().partitioner,
            "compression.type" => self.compression_type == Self::default().compression_type,
            "transactional.id" => self.transactional_id.is_none(),
            "transaction.timeout.ms" => {
                self.transactional_id.is_some()
                    && self.transaction_timeout == Self::default().transaction_timeout
            }
            _ => true,
        };
        let in_force = self.refusals.iter().filter(move |it| is_in_force(it.0));
        in_force.map(|(_, error)| error)
    }
}

impl ConsumerConfig {
    /// Fails if a setting asks for what a member of a group can't do, as the eager `sticky` assignor does.
    /// Subscribing then fails with this error.
    pub fn check_subscribe(&self) -> Result<(), ConfigError> {
        first(self.refused(true))
    }

    /// Like [`check_subscribe`](Self::check_subscribe), for partitions that are assigned by hand.
    pub fn check_assign(&self) -> Result<(), ConfigError> {
        first(self.refused(false))
    }

    fn refused(&self, subscribes: bool) -> impl Iterator<Item = &ConfigError> {
        let default = Self::default();
        let is_in_force = move |name: &str| match name {
            "partition.assignment.strategy" => {
                subscribes
                    && self.group_protocol == GroupProtocol::Classic
                    && self.partition_assignment_strategy == default.partition_assignment_strategy
            }
            "auto.offset.reset" => self.auto_offset_reset == default.auto_offset_reset,
            _ => true,
        };
        let in_force = self.refusals.iter().filter(move |it| is_in_force(it.0));
        in_force.map(|(_, error)| error)
    }
}

impl Config {
    /// Where a refusal of `name` is kept, if only one role uses that setting.
    pub(super) fn refusals_for(&mut self, name: &str) -> Option<&mut Refusals> {
        Some(match Role::of(name)? {
            Role::Producer => &mut self.producer.refusals,
            Role::Consumer => &mut self.consumer.refusals,
        })
    }

    pub(super) fn refusal_warnings(&self) -> impl Iterator<Item = Warning> {
        let producer = self.producer.refused();
        let consumer = self.consumer.refused(true);
        let producer = producer.map(|it| it.and("a producer will refuse to send"));
        let consumer = consumer.map(|it| it.and("a consumer will refuse to subscribe"));
        producer.chain(consumer).map(Warning)
    }
}

fn first<'a>(mut errors: impl Iterator<Item = &'a ConfigError>) -> Result<(), ConfigError> {
    errors.next().cloned().map_or(Ok(()), Err)
}
