//! A service as Docker's networks and DNS see it.

use std::collections::{BTreeMap, BTreeSet};

use super::super::host::normal_host;
use super::super::settings::Value;
use super::service::Service;
use super::{Project, pattern};

pub struct Container {
    /// What tells its project from others.
    pub project: String,
    is_project_name_unknown: bool,
    pub service: String,
    pub replicas: usize,
    profiles: BTreeSet<String>,
    /// The names that it has on every network, each of which may be a [`pattern`].
    names: BTreeSet<String>,
    /// By the name that Docker has for each.
    networks: BTreeMap<String, Network>,
    on_unknown_network: bool,
    /// The names that `links` and `extra_hosts` add for this container alone.
    private_names: BTreeSet<String>,
    /// Whether it has names or networks that the files don't tell.
    pub is_uncertain: bool,
    /// Whether a name without a dot may be answered from outside these files.
    pub sees_outside: bool,
    pub on_host_network: bool,
}

/// A network that a container is on.
struct Network {
    aliases: BTreeSet<String>,
    /// Whether it has a `name` or is `external`, as it must for two projects to meet on it.
    is_named: bool,
}

impl Container {
    pub(super) fn new(service: &Service, project: &Project) -> Self {
        let mode = |service: &Service| {
            service
                .scalars
                .get("network_mode")
                .map(|it| it.text.clone())
        };
        let lender = mode(service).and_then(|mode| project.service(mode.strip_prefix("service:")?));
        // With `network_mode: service:NAME`, the network and its names are that service's.
        let owner = lender.unwrap_or(service);
        let values = |key| service.lists.get(key).into_iter().flatten();
        let links = values("links").chain(values("external_links"));
        let linked = links
            .clone()
            .filter_map(|link| link.text.rsplit(':').next());
        let extra = values("extra_hosts").filter_map(|host| host.text.split([':', '=']).next());
        let own_names =
            ["hostname", "domainname", "container_name"].map(|key| owner.scalars.get(key));
        let mut all_names = (own_names.into_iter().flatten())
            .chain(owner.networks.values().flatten())
            .chain(links.chain(values("extra_hosts")));
        let is_unknown = |key: &str| {
            pattern::is_open(project.network_names.get(key).map_or(key, String::as_str))
        };
        Self {
            project: project.id.clone(),
            is_project_name_unknown: pattern::is_open(&project.name),
            on_unknown_network: owner.lacks_base
                || is_unknown("default")
                || owner.networks.keys().any(|key| is_unknown(key)),
            service: service.name.clone(),
            replicas: service
                .scalars
                .get("scale")
                .and_then(|it| it.text.parse().ok())
                .unwrap_or(1),
            profiles: values("profiles").map(|it| it.text.clone()).collect(),
            names: names(owner, &project.name),
            networks: networks(owner, project),
            private_names: linked.chain(extra).map(normal_host).collect(),
            is_uncertain: project.is_partial
                || owner.is_partial
                || mode(owner).is_some()
                || all_names.any(is_unsettled),
            sees_outside: values("dns_search").next().is_some()
                || owner
                    .networks
                    .keys()
                    .any(|key| project.external_networks.contains(key)),
            on_host_network: mode(owner).as_deref() == Some("host"),
        }
    }

    /// Two services that each need a profile, and share none, are taken for alternatives.
    /// So are namesakes in two folders that have one project name.
    pub fn runs_with(&self, other: &Self) -> bool {
        if self.service == other.service && self.project == other.project {
            return false;
        }
        let is_always_on = self.profiles.is_empty() || other.profiles.is_empty();
        let share_a_profile = !self.profiles.is_disjoint(&other.profiles);
        self.replicas > 0 && other.replicas > 0 && (is_always_on || share_a_profile)
    }

    /// Whether `host` leads from this container to `other`.
    pub fn reaches(&self, other: &Self, host: &str) -> bool {
        let mut shared = other
            .networks
            .iter()
            .filter(|(name, _)| self.meets(other, name));
        shared.any(|(network, Network { aliases, .. })| {
            let short = host
                .strip_suffix(network.as_str())
                .and_then(|it| it.strip_suffix('.'));
            let short = short.unwrap_or(host);
            other.names.contains(short) || aliases.contains(short)
        })
    }

    /// Whether `host` leads to `other` for some value of what can't be known.
    pub fn may_reach(&self, other: &Self, host: &str) -> bool {
        let may_meet_anywhere = [self, other].iter().any(|it| {
            it.on_unknown_network || (it.is_project_name_unknown && self.project != other.project)
        });
        let mut shared = other
            .networks
            .iter()
            .filter(|(name, _)| may_meet_anywhere || self.meets(other, name));
        shared.any(|(network, Network { aliases, .. })| {
            let may_be_named = |short: &str| {
                other
                    .names
                    .iter()
                    .chain(aliases)
                    .any(|name| pattern::may_be(name, short))
            };
            let mut dots = host.match_indices('.');
            may_be_named(host)
                || dots.any(|(at, _)| {
                    pattern::may_be(network, &host[at + 1..]) && may_be_named(&host[..at])
                })
        })
    }

    /// Two folders called `docker` each have a `docker_default`, which is not one network.
    fn meets(&self, other: &Self, network: &str) -> bool {
        let both = self.networks.get(network).zip(other.networks.get(network));
        both.is_some_and(|(ours, theirs)| {
            ours.is_named || theirs.is_named || self.project == other.project
        })
    }

    pub fn has_private_name(&self, host: &str) -> bool {
        self.private_names.contains(host)
    }

    /// Whether it has the name `host` on any network.
    pub fn is_named(&self, host: &str) -> bool {
        self.reaches(self, host)
    }
}

/// Swarm fills in templates such as `{{.Task.Slot}}` in a host name.
fn is_unsettled(name: &Value) -> bool {
    name.known().is_none_or(|name| name.contains("{{"))
}

fn names(service: &Service, project: &str) -> BTreeSet<String> {
    let given = |key| service.scalars.get(key).map(pattern::of);
    let name = &service.name;
    let mut names = vec![
        name.clone(),
        format!("tasks.{name}"),
        format!("{project}_{name}"),
    ];
    match given("container_name") {
        Some(chosen) => names.push(chosen.to_owned()),
        None => names.extend([format!("{project}-{name}-1"), format!("{project}_{name}_1")]),
    }
    if let Some(host) = given("hostname") {
        names.push(host.to_owned());
        names.extend(given("domainname").map(|domain| format!("{host}.{domain}")));
    }
    names.extend(service.lacks_base.then(|| pattern::ANY.to_owned()));
    names.iter().map(|name| normal_host(name)).collect()
}

fn networks(service: &Service, project: &Project) -> BTreeMap<String, Network> {
    let default = BTreeMap::from([("default".to_owned(), Vec::new())]);
    let joined = if service.networks.is_empty() {
        &default
    } else {
        &service.networks
    };
    let network = |(key, aliases): (&String, &Vec<Value>)| {
        let aliases = aliases.iter().map(|alias| normal_host(pattern::of(alias)));
        let name = project.network_names.get(key).cloned();
        let network = Network {
            aliases: aliases.collect(),
            is_named: name.is_some(),
        };
        let name = name.unwrap_or_else(|| format!("{}_{key}", project.name));
        (name.to_lowercase(), network)
    };
    joined.iter().map(network).collect()
}
