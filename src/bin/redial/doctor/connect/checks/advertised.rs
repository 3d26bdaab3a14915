//! Whether the workers of a group can reach one another, to forward requests to the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use redial::dns::LookupError;
use redial::doctor::Severity;

use super::super::compose::Container;
use super::super::deployment::Deployment;
use super::super::worker::{Advertised, Worker};
use super::{Finding, shown};

/// What DNS said of each name. Empty without `--resolve`.
pub type Lookups = BTreeMap<String, Result<(), LookupError>>;

pub fn loopback(worker: &Worker, deployment: &Deployment) -> Option<Finding> {
    let advertised = forwarded_to(worker).filter(|it| is_local(&it.host))?;
    let size = group_size(worker, deployment);
    let on_one_host = on_host_network(worker) && peers(worker, deployment).all(on_host_network);
    let (severity, consequence) = match size {
        ..=1 => (
            Severity::Warning,
            "which works only while this worker is alone in its group".into(),
        ),
        _ if on_one_host => (
            Severity::Warning,
            "which works only while the whole group is on one host's network".into(),
        ),
        _ if is_laid_out_for_one_machine(worker, deployment) => (
            Severity::Warning,
            "which works only while the whole group runs on one machine".into(),
        ),
        _ => (
            Severity::Error,
            format!(
                "so a request that another of the group's {size} workers forwards to it from another machine or container never gets there"
            ),
        ),
    };
    let problem = format!(
        "{} advertises {}, {consequence}",
        advertised.property,
        shown(&advertised.host)
    );
    Some(worker.finding(
        "connect-advertised-loopback",
        severity,
        &advertised.place,
        &problem,
        rename(worker),
    ))
}

/// Whether each worker of the group merely listens on a loopback address and port of its own.
fn is_laid_out_for_one_machine(worker: &Worker, deployment: &Deployment) -> bool {
    let mut taken = BTreeSet::new();
    peers(worker, deployment).chain([worker]).all(|member| {
        let inferred =
            forwarded_to(member).filter(|it| it.property == "listeners" && is_local(&it.host));
        inferred.is_some_and(|it| {
            let ip = it.host.parse().unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST));
            member.settings.are_properties
                && !ip.is_unspecified()
                && it.port.is_none_or(|port| taken.insert((ip, port)))
        })
    })
}

pub fn duplicate(worker: &Worker, earlier: &[Worker]) -> Option<Finding> {
    // In a network of its own, a loopback address is a different mistake.
    let advertised =
        forwarded_to(worker).filter(|it| !is_local(&it.host) || on_host_network(worker))?;
    let twin = earlier.iter().find_map(|other| {
        let theirs = forwarded_to(other)?;
        let same = theirs.host == advertised.host
            && theirs.port.is_some()
            && theirs.port == advertised.port
            && (advertised.host.contains('.') || !worker.is_in_another_namespace(other));
        let are_neighbours = worker.shares_cluster_with(other) || worker.shares_project_with(other);
        (same && are_neighbours && worker.runs_with(other))
            .then(|| format!("so does {} ({})", other.name, theirs.place))
    });
    let replicas = worker.replicas();
    let who =
        twin.or_else(|| (replicas > 1).then(|| format!("so do all its {replicas} replicas")))?;
    let port = advertised
        .port
        .map(|port| format!(":{port}"))
        .unwrap_or_default();
    let address = shown(&format!("{}{port}", advertised.host));
    let problem = format!(
        "it advertises {address}, and {who}, so a forwarded request can reach the wrong worker"
    );
    let fix = match worker.pods {
        Some(_) => rename(worker),
        None => format!(
            "Give each worker a {} of its own. For replicas, set it when the container starts, to the container's address.",
            worker.settings.spell("rest.advertised.host.name")
        ),
    };
    Some(worker.finding(
        "connect-advertised-duplicate",
        Severity::Error,
        &advertised.place,
        &problem,
        fix,
    ))
}

pub fn unresolvable(
    worker: &Worker,
    deployment: &Deployment,
    lookups: &Lookups,
) -> Option<Finding> {
    let advertised = needing_dns(worker, deployment)?;
    let host = &advertised.host;
    let in_dns = match lookups.get(host) {
        Some(Ok(())) => return None,
        Some(Err(LookupError::NoSuchName | LookupError::NoAddresses)) => Some(false),
        _ => None,
    };
    let stranger = stranger(worker, host, deployment);
    let (is_certain, reason) = match (stranger, in_dns) {
        (None, None) => return None,
        (None, Some(_)) => (true, "which DNS does not know".to_owned()),
        (Some(other), _)
            if worker
                .container
                .as_ref()
                .is_some_and(|it| it.is_named(host)) =>
        {
            (
                true,
                format!(
                    "which {} can't resolve, since it is on no network that has this name",
                    other.service
                ),
            )
        }
        (Some(other), None) if host.contains('.') || other.sees_outside => (
            false,
            format!(
                "{NOT_IN_COMPOSE}, so it works only if DNS outside these files knows it (--resolve asks)"
            ),
        ),
        (Some(_), _) => (true, NOT_IN_COMPOSE.to_owned()),
    };
    let is_fatal = is_certain && group_size(worker, deployment) > 1;
    let severity = if is_fatal {
        Severity::Error
    } else {
        Severity::Warning
    };
    let problem = format!(
        "{} advertises {}, {reason}",
        advertised.property,
        shown(host)
    );
    Some(worker.finding(
        "connect-advertised-unresolvable",
        severity,
        &advertised.place,
        &problem,
        rename(worker),
    ))
}

const NOT_IN_COMPOSE: &str =
    "which is no service name, host name, container name or alias on a shared network";

/// The advertised names that only DNS can vouch for.
pub fn names_to_resolve(deployment: &Deployment) -> BTreeSet<&str> {
    let advertised = deployment
        .workers
        .iter()
        .filter_map(|worker| needing_dns(worker, deployment));
    advertised.map(|it| it.host.as_str()).collect()
}

/// Says which names went unchecked, since DNS said neither yes nor no.
pub fn unanswered(lookups: &Lookups) -> impl Iterator<Item = String> {
    lookups.iter().filter_map(|(name, lookup)| match lookup {
        Ok(()) | Err(LookupError::NoSuchName | LookupError::NoAddresses) => None,
        Err(error) => Some(format!("{} was not checked: {error}", shown(name))),
    })
}

/// Says that whether the advertised name resolves depends on a value that can't be known.
pub fn undecided(worker: &Worker, deployment: &Deployment) -> Option<String> {
    let advertised = forwarded_to(worker).filter(|it| is_looked_up(&it.host))?;
    let host = &advertised.host;
    stranger_by(Container::reaches, worker, host, deployment)?;
    stranger(worker, host, deployment).is_none().then(|| {
        format!(
            "{}: worker {}: {} was not checked, as it may be a name that can't be known here",
            advertised.place,
            worker.name,
            shown(host)
        )
    })
}

fn is_looked_up(host: &str) -> bool {
    !(is_local(host) || host.parse::<IpAddr>().is_ok() || host.ends_with(".docker.internal"))
}

fn needing_dns<'a>(worker: &'a Worker, deployment: &Deployment) -> Option<&'a Advertised> {
    // A pod asks its cluster's DNS, which knows names that this machine's doesn't.
    let advertised = forwarded_to(worker).filter(|_| worker.pods.is_none())?;
    let host = &advertised.host;
    let uses_machine_dns = worker.container.is_none() || on_host_network(worker);
    (is_looked_up(host) && (uses_machine_dns || stranger(worker, host, deployment).is_some()))
        .then_some(advertised)
}

/// A container of the group in which Docker does not resolve `host`, whatever the unknown values are.
fn stranger<'a>(
    worker: &'a Worker,
    host: &str,
    deployment: &'a Deployment,
) -> Option<&'a Container> {
    // The exact search is quicker, and as a rule settles it.
    stranger_by(Container::reaches, worker, host, deployment)?;
    stranger_by(Container::may_reach, worker, host, deployment)
}

fn stranger_by<'a>(
    reaches: fn(&Container, &Container, &str) -> bool,
    worker: &'a Worker,
    host: &str,
    deployment: &'a Deployment,
) -> Option<&'a Container> {
    let own = worker.container.as_deref().filter(|it| !it.is_uncertain)?;
    let mut askers: Vec<_> = peers(worker, deployment)
        .filter_map(|it| it.container.as_deref())
        .collect();
    if askers.is_empty() {
        askers.push(own);
    }
    let bearers: Vec<_> = deployment
        .containers
        .iter()
        .filter(|it| reaches(it, it, host))
        .collect();
    askers.into_iter().find(|asker| {
        let resolves =
            asker.has_private_name(host) || bearers.iter().any(|it| reaches(asker, it, host));
        !resolves && !asker.is_uncertain
    })
}

fn forwarded_to(worker: &Worker) -> Option<&Advertised> {
    worker
        .advertised
        .as_ref()
        .filter(|_| !worker.is_standalone())
}

fn peers<'a>(worker: &'a Worker, deployment: &'a Deployment) -> impl Iterator<Item = &'a Worker> {
    deployment
        .workers
        .iter()
        .filter(|other| worker.shares_group_with(other))
}

fn group_size(worker: &Worker, deployment: &Deployment) -> usize {
    peers(worker, deployment)
        .map(Worker::replicas)
        .fold(worker.replicas(), usize::saturating_add)
}

fn on_host_network(worker: &Worker) -> bool {
    worker
        .container
        .as_ref()
        .is_some_and(|it| it.on_host_network)
}

/// Whether whoever dials `host` reaches itself.
fn is_local(host: &str) -> bool {
    let is_own = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    ["localhost", "localhost.localdomain"].contains(&host)
        || host.ends_with(".localhost")
        || host.parse().is_ok_and(is_own)
}

fn rename(worker: &Worker) -> String {
    let property = worker.settings.spell("rest.advertised.host.name");
    match &worker.container {
        _ if worker.pods.is_some() => format!(
            "Give each pod a {property} of its own: take it from the pod's address, with valueFrom.fieldRef.fieldPath: status.podIP."
        ),
        Some(container) if !container.on_host_network => format!(
            "Set {property} to the service's name, {}, and have the group's workers share a network.",
            container.service
        ),
        _ => format!(
            "Set {property} to a name or address at which the other workers reach this one."
        ),
    }
}
