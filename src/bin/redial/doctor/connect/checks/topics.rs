//! The three internal topics, which belong to one group and have one role each.

use redial::doctor::Severity;

use super::super::input::Place;
use super::super::worker::Worker;
use super::{Finding, shown};

const CODE: &str = "connect-shared-topics";
pub const ROLES: [&str; 3] = [
    "config.storage.topic",
    "offset.storage.topic",
    "status.storage.topic",
];

struct Topic<'a> {
    role: &'static str,
    name: &'a str,
    place: &'a Place,
}

pub fn is_topic(name: &str) -> bool {
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn topics(worker: &Worker) -> impl Iterator<Item = Topic<'_>> {
    ROLES.into_iter().filter_map(|role| {
        let value = worker.settings.get(role)?;
        Some(Topic {
            role,
            name: value.known()?,
            place: &value.place,
        })
    })
}

const SEPARATE_TOPICS: &str = "Give each group three topics of its own. If these workers are meant to be one cluster, give them one group.id.";
const SEPARATE_RESOURCES: &str = "Give each KafkaConnect a group.id and three topics of its own. Strimzi's defaults are the same for all.";

pub fn shared_between_groups(worker: &Worker, earlier: &[Worker]) -> Option<Finding> {
    let group = worker.settings.known("group.id")?;
    earlier.iter().filter(|other| worker.shares_cluster_with(other)).find_map(|other| {
        let are_two = worker.is_whole_cluster() && other.is_whole_cluster();
        let their_group = other.settings.known("group.id").filter(|it| *it != group || are_two)?;
        let is_shared = |ours: &Topic<'_>| topics(other).any(|theirs| theirs.name == ours.name);
        let shared: Vec<_> = topics(worker).filter(is_shared).collect();
        let place = shared.first()?.place;
        let consequence = if shared[0].role == ROLES[0] {
            "each runs the other's connectors"
        } else {
            "each can overwrite the other's records"
        };
        let list: Vec<_> = shared.iter().map(|it| format!("{} {}", it.role, shown(it.name))).collect();
        let problem = format!(
            "group {} shares {} with group {} of {} ({}) on the same Kafka cluster, so {consequence}",
            shown(group), list.join(", "), shown(their_group), other.name, other.place
        );
        let fix = if are_two { SEPARATE_RESOURCES } else { SEPARATE_TOPICS };
        Some(worker.finding(CODE, Severity::Error, place, &problem, fix))
    })
}

const SAME_TOPICS: &str = "Give every worker of a group the same three topics. If these workers are meant to be two clusters, give each a group.id of its own.";

pub fn differ_within_group(worker: &Worker, earlier: &[Worker]) -> Option<Finding> {
    earlier
        .iter()
        .filter(|other| worker.shares_group_with(other))
        .find_map(|other| {
            let differing = |ours: Topic<'_>| {
                let theirs = other
                    .settings
                    .known(ours.role)
                    .filter(|name| *name != ours.name)?;
                let text = format!(
                    "{} is {} here and {} there",
                    ours.role,
                    shown(ours.name),
                    shown(theirs)
                );
                Some((ours.place.clone(), text))
            };
            let (places, list): (Vec<_>, Vec<_>) = topics(worker).filter_map(differing).unzip();
            let problem = format!(
                "it is in one group with {} ({}), but {}",
                other.name,
                other.place,
                list.join(", ")
            );
            Some(worker.finding(
                CODE,
                Severity::Error,
                places.first()?,
                &problem,
                SAME_TOPICS,
            ))
        })
}

pub fn in_two_roles(worker: &Worker) -> Option<Finding> {
    topics(worker).enumerate().find_map(|(index, topic)| {
        let first = topics(worker)
            .take(index)
            .find(|it| it.name == topic.name)?;
        let problem = format!(
            "{} is both its {} and its {}, whose records can't be mixed",
            shown(topic.name),
            first.role,
            topic.role
        );
        let fix = "Use three different topics for configs, offsets and status.";
        Some(worker.finding(CODE, Severity::Error, topic.place, &problem, fix))
    })
}
