//! Reading and changing the configs of topics and brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;

use super::dispatch::{Effect, Route};
use super::error::check;
use super::{Admin, Results, text};

/// Kafka's numbers for the types of resource.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// What has configs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ConfigResource {
    /// The topic with this name.
    Topic(String),
    /// The broker with this id.
    Broker(i32),
    /// What every broker takes that has no dynamic config of its own.
    BrokerDefaults,
}

/// One config of a topic or broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// `None` if it is unset, or sensitive.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
    /// Whether only a restart can change it.
    pub read_only: bool,
    /// Whether it is a secret, which the broker keeps to itself.
    pub sensitive: bool,
}

/// Where the value of a config comes from, the strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ConfigSource {
    /// It was set for the topic.
    Topic,
    /// It was set for the broker, while that ran.
    Broker,
    /// It was set for [all brokers](ConfigResource::BrokerDefaults).
    BrokerDefaults,
    /// The broker's properties file.
    File,
    /// Kafka's own default.
    Default,
    /// A source that redial doesn't know.
    Unknown,
}

/// A change to one config. `Debug` leaves out the value, which may be a password.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigChange {
    name: String,
    /// `None` unsets it.
    value: Option<String>,
}

impl ConfigChange {
    /// Gives a config this value.
    pub fn set(name: impl Into<String>, value: impl Into<String>) -> Self {
        let (name, value) = (name.into(), Some(value.into()));
        Self { name, value }
    }

    /// Lets a config fall back to its next [source](ConfigSource).
    pub fn unset(name: impl Into<String>) -> Self {
        let (name, value) = (name.into(), None);
        Self { name, value }
    }

    fn to_wire(&self) -> AlterableConfig {
        const SET: i8 = 0;
        const DELETE: i8 = 1;
        AlterableConfig::default()
            .with_name(text(&self.name))
            .with_config_operation(if self.value.is_some() { SET } else { DELETE })
            .with_value(self.value.as_deref().map(text))
    }
}

impl fmt::Debug for ConfigChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.value.is_some() { "Set" } else { "Unset" };
        f.debug_tuple(verb).field(&self.name).finish()
    }
}

/// Configs.
impl Admin {
    /// Every config of each resource, by name.
    pub async fn describe_configs(
        &self,
        resources: impl IntoIterator<Item = ConfigResource>,
    ) -> Results<ConfigResource, BTreeMap<String, ConfigEntry>> {
        let ask = |target, resources: Vec<ConfigResource>| async move {
            let resources = resources
                .iter()
                .map(ConfigResource::to_wire)
                .map(|(kind, name)| {
                    DescribeConfigsResource::default()
                        .with_resource_type(kind)
                        .with_resource_name(name)
                        .with_configuration_keys(None)
                });
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            let reply = self.client.send(target, request).await?.results;
            let results = reply.iter().filter_map(|it| {
                let entries = it
                    .configs
                    .iter()
                    .map(|it| (it.name.to_string(), ConfigEntry::read(it)));
                let entries = check(it.error_code, &it.error_message).map(|()| entries.collect());
                Some((
                    ConfigResource::read(it.resource_type, &it.resource_name)?,
                    entries,
                ))
            });
            Ok(results.collect())
        };
        self.dispatch(
            Effect::Read,
            BTreeSet::from_iter(resources),
            ConfigResource::route,
            ask,
        )
        .await
    }

    /// Makes all the changes of a resource or none, and leaves its other configs as they are.
    /// Needs Kafka 2.3.
    pub async fn alter_configs(
        &self,
        changes: impl IntoIterator<Item = (ConfigResource, ConfigChange)>,
    ) -> Results<ConfigResource, ()> {
        let mut by_resource = BTreeMap::<_, Vec<_>>::new();
        for (resource, change) in changes {
            by_resource
                .entry(resource)
                .or_default()
                .push(change.to_wire());
        }
        let changes = &by_resource;
        let ask = |target, resources: Vec<ConfigResource>| async move {
            let resources = resources.iter().map(|resource| {
                let (kind, name) = resource.to_wire();
                AlterConfigsResource::default()
                    .with_resource_type(kind)
                    .with_resource_name(name)
                    .with_configs(changes[resource].clone())
            });
            let request =
                IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
            let reply = self.client.send(target, request).await?.responses;
            let results = reply.iter().filter_map(|it| {
                let resource = ConfigResource::read(it.resource_type, &it.resource_name)?;
                Some((resource, check(it.error_code, &it.error_message)))
            });
            Ok(results.collect())
        };
        self.dispatch(
            Effect::Write,
            changes.keys().cloned().collect(),
            ConfigResource::route,
            ask,
        )
        .await
    }
}

impl ConfigResource {
    fn route(&self) -> Route {
        match self {
            Self::Broker(id) => Route::Broker(*id),
            Self::Topic(_) | Self::BrokerDefaults => Route::Any,
        }
    }

    fn to_wire(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (TOPIC, text(name)),
            Self::Broker(id) => (BROKER, id.to_string().into()),
            Self::BrokerDefaults => (BROKER, StrBytes::new()),
        }
    }

    fn read(kind: i8, name: &str) -> Option<Self> {
        match (kind, name) {
            (TOPIC, _) => Some(Self::Topic(name.to_owned())),
            (BROKER, "") => Some(Self::BrokerDefaults),
            (BROKER, id) => id.parse().ok().map(Self::Broker),
            _ => None,
        }
    }
}

impl ConfigEntry {
    fn read(entry: &DescribeConfigsResourceResult) -> Self {
        Self {
            value: entry.value.as_ref().map(ToString::to_string),
            source: match entry.config_source {
                1 => ConfigSource::Topic,
                2 => ConfigSource::Broker,
                3 => ConfigSource::BrokerDefaults,
                4 => ConfigSource::File,
                5 => ConfigSource::Default,
                _ => ConfigSource::Unknown,
            },
            read_only: entry.read_only,
            sensitive: entry.is_sensitive,
        }
    }
}
