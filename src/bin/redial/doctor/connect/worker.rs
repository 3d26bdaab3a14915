//! One worker, and how it stands to the others.

use std::collections::BTreeSet;
use std::rc::Rc;

use redial::config::Endpoint;

use super::compose::Container;
use super::host::{is_host, normal_host};
use super::input::Place;
use super::settings::{Settings, Value};

const DEFAULT_REST_PORT: u16 = 8083;
/// How many of a worker's bootstrap servers are compared with another's.
const MAX_BOOTSTRAP_SERVERS: usize = 100;

pub struct Worker {
    /// Its service, its object in Kubernetes, or its file.
    pub name: String,
    pub place: Place,
    pub settings: Settings,
    pub container: Option<Rc<Container>>,
    pub pods: Option<Pods>,
    /// What identifies its Kafka cluster. Empty if that can't be known.
    brokers: BTreeSet<String>,
    pub advertised: Option<Advertised>,
}

/// How a worker runs on Kubernetes.
pub struct Pods {
    pub namespace: String,
    /// What tells it from the others of its namespace.
    pub id: String,
    pub replicas: usize,
    /// Whether it is meant as a cluster of its own, as each KafkaConnect is.
    pub is_whole_cluster: bool,
}

/// Where a worker tells the others to reach it.
pub struct Advertised {
    /// In lower case, without brackets or a final dot.
    pub host: String,
    pub port: Option<u16>,
    /// The property that the host comes from.
    pub property: &'static str,
    pub place: Place,
}

impl Worker {
    pub fn new(name: String, place: Place, settings: Settings) -> Self {
        Self {
            name,
            place,
            container: None,
            pods: None,
            brokers: brokers(&settings, |_| None),
            advertised: advertised(&settings),
            settings,
        }
    }

    /// Puts the worker in `container`, from where a broker's name may mean one of `containers`.
    pub fn inside(mut self, container: &Rc<Container>, containers: &[Rc<Container>]) -> Self {
        let service = |host: &str| {
            let found = containers
                .iter()
                .find(|other| container.reaches(other, host))?;
            Some(format!("service {} of {}", found.service, found.project))
        };
        self.brokers = brokers(&self.settings, service);
        if let Some(servers) = self
            .settings
            .get("bootstrap.servers")
            .filter(|it| !it.is_known)
        {
            self.brokers
                .insert(format!("{} in {}", servers.text, container.project));
        }
        self.container = Some(Rc::clone(container));
        self
    }

    /// Puts the worker in `pods`, where a broker's short name means a service of their namespace.
    pub fn in_pods(mut self, pods: Pods) -> Self {
        self.brokers = brokers(&self.settings, |host| {
            match Vec::from_iter(host.split('.'))[..] {
                [service] if !host.contains(':') => {
                    Some(format!("service {service}.{}", pods.namespace))
                }
                [service, namespace, "svc", ..] | [service, namespace] => {
                    Some(format!("service {service}.{namespace}"))
                }
                _ => None,
            }
        });
        self.pods = Some(pods);
        self
    }

    pub fn replicas(&self) -> usize {
        let pods = self.pods.as_ref().map(|it| it.replicas);
        self.container
            .as_ref()
            .map(|it| it.replicas)
            .or(pods)
            .unwrap_or(1)
    }

    pub fn is_whole_cluster(&self) -> bool {
        self.pods.as_ref().is_some_and(|it| it.is_whole_cluster)
    }

    /// Whether a name such as `connect` may mean one thing to this worker, and another to `other`.
    pub fn is_in_another_namespace(&self, other: &Self) -> bool {
        let pods = self.pods.as_ref().zip(other.pods.as_ref());
        pods.is_some_and(|(ours, theirs)| ours.namespace != theirs.namespace)
    }

    /// A standalone worker has no group, and nobody forwards requests to it.
    pub fn is_standalone(&self) -> bool {
        self.settings.lacks("group.id")
            && self.settings.get("offset.storage.file.filename").is_some()
    }

    /// Whether `other` is another worker, which runs at the same time.
    pub fn runs_with(&self, other: &Self) -> bool {
        let containers = self.container.as_ref().zip(other.container.as_ref());
        // Of two objects with one name, the later replaces the earlier.
        let pods = self.pods.as_ref().zip(other.pods.as_ref());
        let are_both_up = |(ours, theirs): (&Pods, &Pods)| {
            (&ours.namespace, &ours.id) != (&theirs.namespace, &theirs.id)
                && ours.replicas > 0
                && theirs.replicas > 0
        };
        !std::ptr::eq(self, other)
            && containers.is_none_or(|(ours, theirs)| ours.runs_with(theirs))
            && pods.is_none_or(are_both_up)
    }

    pub fn shares_project_with(&self, other: &Self) -> bool {
        let containers = self.container.as_ref().zip(other.container.as_ref());
        containers.is_some_and(|(ours, theirs)| ours.project == theirs.project)
    }

    pub fn shares_cluster_with(&self, other: &Self) -> bool {
        self.runs_with(other) && !self.brokers.is_disjoint(&other.brokers)
    }

    pub fn shares_group_with(&self, other: &Self) -> bool {
        let groups = self
            .settings
            .get("group.id")
            .zip(other.settings.get("group.id"));
        // Whatever a variable holds, it holds the same throughout a Compose project.
        let same = |(ours, theirs): (&Value, &Value)| {
            ours.text == theirs.text && (ours.is_known || self.shares_project_with(other))
        };
        groups.is_some_and(same) && self.shares_cluster_with(other)
    }
}

/// The bootstrap servers. One that is a `service` is the same broker on any of its ports.
fn brokers(settings: &Settings, service: impl Fn(&str) -> Option<String>) -> BTreeSet<String> {
    let servers = if settings.lacks("bootstrap.servers") {
        "localhost:9092"
    } else {
        settings.known("bootstrap.servers").unwrap_or_default()
    };
    let endpoints = servers
        .split(',')
        .filter_map(|server| server.parse::<Endpoint>().ok());
    let identify = |endpoint: Endpoint| {
        let host = normal_host(&endpoint.host).replace("127.0.0.1", "localhost");
        service(&host).unwrap_or_else(|| format!("{host}:{}", endpoint.port))
    };
    endpoints
        .take(MAX_BOOTSTRAP_SERVERS)
        .map(identify)
        .collect()
}

/// Follows Connect: the `rest.advertised.*` properties, and else the listener's own host and port.
fn advertised(settings: &Settings) -> Option<Advertised> {
    let (property, host) = if settings.lacks("rest.advertised.host.name") {
        ("listeners", listener(settings)?.0)
    } else {
        (
            "rest.advertised.host.name",
            settings.known("rest.advertised.host.name")?,
        )
    };
    is_host(host).then_some(Advertised {
        host: normal_host(host),
        port: advertised_port(settings),
        property,
        place: settings.get(property)?.place.clone(),
    })
}

fn advertised_port(settings: &Settings) -> Option<u16> {
    if !settings.lacks("rest.advertised.port") {
        settings.known("rest.advertised.port")?.parse().ok()
    } else if !settings.lacks("listeners") {
        listener(settings)?.1.parse().ok()
    } else if !settings.lacks("rest.port") {
        settings.known("rest.port")?.parse().ok()
    } else {
        Some(DEFAULT_REST_PORT)
    }
}

/// The host and port of the listener that is advertised.
fn listener(settings: &Settings) -> Option<(&str, &str)> {
    let listeners = settings.known("listeners")?.split(',');
    let listeners = listeners.filter_map(|listener| listener.trim().split_once("://"));
    let wanted = settings
        .get("rest.advertised.listener")
        .map_or(Some("http"), Value::known)?;
    let (_, address) = listeners.min_by_key(|(scheme, _)| !scheme.eq_ignore_ascii_case(wanted))?;
    address.rsplit_once(':')
}
