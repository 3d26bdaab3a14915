//! The internal topics.

use super::*;

const OWN_TOPICS: &str =
    "group.id=green\nconfig.storage.topic=c2\noffset.storage.topic=o2\nstatus.storage.topic=s2\n";

#[test]
fn two_groups_must_not_share_any_topic() {
    workers(&["", "group.id=green"])
        .finds(&[SHARED_TOPICS])
        .says("each runs the other's connectors");
    for shared in [
        "offset.storage.topic=offsets",
        "status.storage.topic=status",
        "status.storage.topic=configs",
    ] {
        workers(&["", &format!("{OWN_TOPICS}{shared}")])
            .finds(&[SHARED_TOPICS])
            .says("2.properties:10");
    }
    workers(&["", OWN_TOPICS]).finds(&[]);
}

#[test]
fn one_broker_in_common_makes_one_cluster() {
    workers(&[
        "",
        "group.id=green\nbootstrap.servers=PLAINTEXT://K2:9092, k3:9092",
    ])
    .finds(&[SHARED_TOPICS]);
    workers(&["", "group.id=green\nbootstrap.servers=k3:9092,k1:9093"]).finds(&[]);
}

#[test]
fn a_compose_broker_is_the_same_on_each_listener() {
    let green = |servers| {
        format!(
            "  b: {{environment: {{<<: *worker, CONNECT_GROUP_ID: green, CONNECT_BOOTSTRAP_SERVERS: '{servers}'}}}}\n"
        )
    };
    compose(&[service("a", "a", ""), green("kafka:29092")]).finds(&[SHARED_TOPICS]);
    compose(&[service("a", "a", ""), green("other:9092")]).finds(&[]);
}

#[test]
fn two_projects_each_have_their_own_broker() {
    let blue = format!("{COMPOSE}{}", service("a", "a", ""));
    let folder = Folder::new()
        .file("x/compose.yaml", &blue)
        .file("y/compose.yaml", blue.replace("blue", "green"));
    folder.connect("x/compose.yaml y/compose.yaml").finds(&[]);
}

#[test]
fn one_group_must_agree_on_its_topics() {
    workers(&["", "offset.storage.topic=other"])
        .finds(&[SHARED_TOPICS])
        .says("`other` here and `offsets` there");
    workers(&["", "", ""]).finds(&[]);
}

#[test]
fn a_topic_has_one_role() {
    workers(&["status.storage.topic=offsets"])
        .finds(&[SHARED_TOPICS])
        .says("is both");
    workers(&["status.storage.topic=Offsets"]).finds(&[]);
}
