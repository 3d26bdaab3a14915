//! `redial topics` and `redial groups`.

use redial::consumer::{Consumer, Start};
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    ApiKey, CreateTopicsRequest, CreateTopicsResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, ListOffsetsRequest, MetadataRequest, MetadataResponse, TopicName,
};
use redial::testkit::{Action, Behavior};
use serde_json::json;

use crate::shell::{Shell, soon};

/// `t` has 5, 3 and no records, and group `g` has read 2 and 3 of them.
fn shell() -> Shell {
    let shell = Shell::new(3, 3);
    shell.cluster.append("t", 0, ["x"; 5]);
    shell.cluster.append("t", 1, ["x"; 3]);
    shell.cluster.commit("g", "t", 0, 2);
    shell.cluster.commit("g", "t", 1, 3);
    shell
}

async fn member(shell: &Shell) -> Consumer {
    let config = shell.cluster.config().with("group.id", "g").unwrap();
    let config = config.with("enable.auto.commit", "false").unwrap();
    let config = config.with("auto.offset.reset", "earliest").unwrap();
    let mut consumer = Consumer::new(&shell.network.client(config).build().unwrap());
    consumer.subscribe(["t"], Start::Stored).unwrap();
    soon(consumer.recv()).await.unwrap();
    consumer
}

fn committed(shell: &Shell) -> [Option<i64>; 3] {
    [0, 1, 2].map(|partition| shell.cluster.committed("g", "t", partition))
}

#[tokio::test]
async fn topics_are_shown_as_tables_and_as_json() {
    let shell = shell();
    shell.cluster.delete_records("t", 0, 1);
    let list = "\
TOPIC  PARTITIONS  REPLICAS  RECORDS  UNDER-REPLICATED  LEADERLESS
t      3           3         7        0                 0
";
    assert_eq!(shell.run("topics list").await.text(), list);
    let details = "\
Topic t
PARTITION  LEADER  REPLICAS  ISR    START  END  RECORDS
0          1       1,2,3     1,2,3  1      5    4
1          2       2,3,1     2,3,1  0      3    3
2          3       3,1,2     3,1,2  0      0    0
";
    assert_eq!(shell.run("topics describe t").await.text(), details);
    let first = json!({"id": 0, "leader": 1, "replicas": [1, 2, 3], "isr": [1, 2, 3], "start": 1, "end": 5});
    for action in ["list", "describe t"] {
        let answer = shell.run(&format!("topics {action} --json")).await.json();
        let topic = &answer["topics"][0];
        assert_eq!(
            (&topic["name"], &topic["partitions"][0]),
            (&json!("t"), &first)
        );
    }
    let outcome = shell.run("topics describe typo t").await;
    assert_eq!(outcome.ends(1, "typo: it does not exist").stdout, details);
}

#[tokio::test]
async fn a_group_shows_its_members_and_lag() {
    let shell = shell();
    let list = "\
GROUP  STATE  PROTOCOL  MEMBERS  PARTITIONS  LAG
g      Empty  classic   0        2           3
";
    assert_eq!(shell.run("groups list").await.text(), list);
    let details = "\
Group g: Empty, classic protocol, lag 3
TOPIC  PARTITION  COMMITTED  END  LAG  MEMBER
t      0          2          5    3    -
t      1          3          3    0    -
";
    assert_eq!(shell.run("groups describe g").await.text(), details);
    shell
        .run("groups describe typo")
        .await
        .ends(1, "typo: it does not exist");

    let _member = member(&shell).await;
    let id = &shell.cluster.members("g")[0];
    let row = |partition, committed: Option<i64>, end: i64| {
        let lag = committed.map(|it| end - it);
        json!({"topic": "t", "partition": partition, "committed": committed, "end": end, "lag": lag, "member": id})
    };
    for action in ["list", "describe g"] {
        let answer = shell.run(&format!("groups {action} --json")).await.json();
        let group = &answer["groups"][0];
        assert_eq!(
            (&group["id"], &group["state"]),
            (&json!("g"), &json!("Stable"))
        );
        assert_eq!(group["members"][0]["assignment"], json!({"t": [0, 1, 2]}));
        assert_eq!(
            group["offsets"],
            json!([row(0, Some(2), 5), row(1, Some(3), 3), row(2, None, 0)])
        );
    }
}

#[tokio::test]
async fn a_group_that_has_committed_nothing_does_not_pass_for_caught_up() {
    let shell = Shell::new(1, 1);
    shell.cluster.append("t", 0, ["x"; 5]);
    let _member = member(&shell).await;
    let details = shell.run("groups describe g").await.text();
    assert!(details.contains("protocol, lag -\n"), "{details}");
    let answer = shell.run("groups list --json").await.json();
    assert_eq!(answer["groups"][0].get("lag"), Some(&json!(null)));
}

#[tokio::test]
async fn a_leader_that_lacks_a_listed_partition_leaves_a_gap_in_the_lag() {
    let shell = shell();
    let behind = |_: &_| Action::Error(ResponseError::UnknownTopicOrPartition);
    shell.cluster.intercept::<ListOffsetsRequest>(behind);
    let outcome = shell.run("groups describe g --timeout 8").await;
    outcome.ends(1, "no end offset for t-0");
    assert!(outcome.stdout.contains("lag ?\n"), "{outcome:#?}");
}

#[tokio::test]
async fn an_unreachable_broker_leaves_gaps_that_are_named() {
    let shell = shell();
    shell.addresses[1][1].set(Behavior::Refusing);
    let (topics, group, groups, reset) = tokio::join!(
        shell.run("topics describe t --timeout 8"),
        shell.run("groups describe g --json --timeout 8"),
        shell.run("groups list --timeout 8"),
        shell.run("groups reset g -t t -o end --execute --timeout 8"),
    );
    topics.ends(1, "error: no offsets for t-1: broker 2: no address works");
    assert!(
        topics
            .stdout
            .contains("1,2,3  0      5    5\n1          2       2,3,1     2,3,1  ?      ?    ?\n"),
        "{topics:?}"
    );

    let answer = group.ends(1, "no end offset for t-1").json();
    let lags = [0, 1].map(|row| answer["groups"][0]["offsets"][row]["lag"].as_i64());
    assert_eq!(
        (lags, answer["groups"][0]["lag"].as_i64()),
        ([Some(3), None], None)
    );
    assert!(answer["errors"][0].as_str().unwrap().contains("broker 2"));

    assert!(
        groups
            .ends(1, "no groups from broker 2")
            .stdout
            .ends_with("2           ?\n")
    );
    reset.ends(1, "nothing was changed");
    assert_eq!(committed(&shell), [Some(2), Some(3), None]);
}

#[tokio::test]
async fn deleting_takes_a_yes() {
    let shell = shell();
    let created = shell
        .run("topics create u v --partitions 2 --replicas 3")
        .await;
    assert_eq!(created.text(), "created topic u\ncreated topic v\n");
    shell
        .run("topics create u")
        .await
        .ends(1, "can't create u: TopicAlreadyExists");
    for subject in ["topics delete u", "groups delete g"] {
        shell.run(subject).await.ends(2, "add --yes");
        shell
            .feed(subject, "\n")
            .await
            .ends(1, "nothing was deleted");
        shell.feed(subject, "yes?\n").await.ends(1, "[y/N]");
    }
    let requests =
        [ApiKey::DeleteTopics, ApiKey::DeleteGroups].map(|it| shell.cluster.requests(it));
    assert_eq!(requests, [0, 0]);
    assert_eq!(
        shell.feed("topics delete u", "Y\r\n").await.text(),
        "deleted topic u\n"
    );
    let outcome = shell.run("topics delete u v --yes --json").await;
    assert_eq!(
        outcome.ends(1, "can't delete u").json()["deleted"],
        json!(["v"])
    );

    let member = member(&shell).await;
    shell
        .run("groups delete g -y")
        .await
        .ends(1, "the group has members");
    member.close().await.unwrap();
    assert_eq!(
        shell.run("groups delete g -y").await.text(),
        "deleted group g\n"
    );

    shell
        .cluster
        .intercept_next::<CreateTopicsRequest>(Action::DropReply);
    let outcome = shell.run("topics create w --json").await;
    assert_eq!(
        outcome.ends(1, "may have been applied").json()["maybe_applied"],
        json!(["w"])
    );
}

#[tokio::test]
async fn a_reset_is_shown_first_and_spares_a_live_group() {
    let shell = shell();
    shell.cluster.delete_records("t", 0, 1);
    let plan = "\
TOPIC  PARTITION  COMMITTED  NEW  END  NEW-LAG  APPLIED
t      0          2          1    5    4        no
t      1          3          0    3    3        no
t      2          -          0    0    0        no
";
    assert_eq!(
        shell
            .run("groups reset g -t t -o beginning")
            .await
            .ends(0, "--execute")
            .stdout,
        plan
    );
    let member = member(&shell).await;
    shell
        .run("groups reset g -t t -o end --execute")
        .await
        .ends(1, "live members");
    member.close().await.unwrap();
    shell
        .run("groups reset g -t t -t typo -o end --execute")
        .await
        .ends(1, "typo");
    shell
        .run("groups reset g -t t -p 0 -p 9 -o end --execute")
        .await
        .ends(1, "t-9");
    shell
        .run("groups reset g -t t -o stored")
        .await
        .ends(2, "expected beginning");
    assert_eq!(committed(&shell), [Some(2), Some(3), None]);

    for (start, warning, expected) in [
        ("end", "", [5, 3, 0]),
        ("-4", "", [1, 0, 0]),
        ("4", "outside 2 of the partitions", [4, 3, 0]),
        ("s@2", "", [2, 2, 0]),
        ("s@1970-01-02", "is read as 1970-01-02T00:00:00Z", [5, 3, 0]),
        ("beginning -p 1", "", [5, 0, 0]),
    ] {
        let outcome = shell
            .run(&format!("groups reset g -t t --execute --json -o {start}"))
            .await;
        assert_eq!(
            outcome.ends(0, warning).json()["offsets"][0]["applied"],
            true
        );
        assert_eq!(committed(&shell), expected.map(Some), "{start}");
    }
    assert_eq!(shell.run("consume -t t -G g -e -f %p").await.text(), "111");
}

#[tokio::test]
async fn the_cluster_cannot_put_control_characters_in_a_table() {
    const EVIL: &str = "\x1b[2J\r\n\t\x07\u{9b}\u{202e}";
    let shell = shell();
    let _member = member(&shell).await;
    shell.cluster.commit(EVIL, EVIL, 0, 1);
    shell.cluster.intercept::<DescribeGroupsRequest>(|_| {
        Action::edit(|it: &mut DescribeGroupsResponse| {
            it.groups[0].group_state = EVIL.into();
            for member in &mut it.groups[0].members {
                (member.member_id, member.client_id) = (EVIL.into(), EVIL.into());
                (member.client_host, member.group_instance_id) = (EVIL.into(), Some(EVIL.into()));
            }
        })
    });
    shell
        .cluster
        .intercept::<MetadataRequest>(|call| match call.request.topics {
            Some(_) => Action::Pass,
            None => Action::edit(|it: &mut MetadataResponse| {
                it.topics[0].name = Some(TopicName(EVIL.into()))
            }),
        });
    shell.cluster.intercept::<CreateTopicsRequest>(|_| {
        Action::edit(|it: &mut CreateTopicsResponse| it.topics[0].error_message = Some(EVIL.into()))
    });
    let describe = format!("groups describe g {EVIL}");
    for args in [
        "topics list",
        "topics create t",
        "groups list",
        &describe,
        "groups reset g -t t -o 0",
    ] {
        let outcome = shell.run(args).await;
        let all = outcome.stdout + &outcome.stderr;
        assert!(
            all.contains(r"\u{1b}[2J\r\n\t\u{7}\u{9b}\u{202e}"),
            "{args}: {all}"
        );
        assert!(
            all.chars().all(|it| matches!(it, ' '..='~' | '\n')),
            "{args}: {all:?}"
        );
    }
}

#[tokio::test]
async fn the_requests_for_a_groups_lag_follow_the_brokers_and_not_the_partitions() {
    use ApiKey::{DescribeGroups, FindCoordinator, ListOffsets, Metadata, OffsetFetch};
    for (brokers, partitions) in [(3, 10), (3, 10_000), (6, 10_000)] {
        let shell = Shell::new(brokers, 1);
        for topic in (0..10).map(|number| format!("t{number}")) {
            shell.cluster.create_topic(&topic, partitions / 10);
            (0..partitions as i32 / 10)
                .for_each(|index| shell.cluster.commit("g", &topic, index, 0));
        }
        // A busy machine could draw probes and copies, which would be counted.
        let outcome = shell
            .run("groups describe g -X liveness.suspect.ms=off")
            .await;
        assert_eq!(outcome.text().lines().count(), 2 + partitions);
        let counts = [FindCoordinator, DescribeGroups, OffsetFetch, ListOffsets]
            .map(|it| shell.cluster.requests(it));
        assert_eq!(counts, [2, 1, 1, brokers.min(partitions / 10)]);
        // Each new connection asks which cluster it has reached.
        assert!(shell.cluster.requests(Metadata) <= brokers + 6);
    }
}

#[tokio::test]
async fn every_command_works_when_each_first_address_is_dead() {
    let run_all = async |dead| {
        let shell = Shell::behind(dead, 3, 3);
        shell
            .feed("topics create u --partitions 3", "")
            .await
            .text();
        shell
            .feed("produce -t u -K :", "a:1\nb:2\nc:3\nd:4")
            .await
            .text();
        assert_eq!(shell.run("consume -t u -e -o -9").await.text().len(), 8);
        for args in [
            "probe",
            "topics list",
            "topics describe u",
            "groups reset g -t u -o beginning --execute",
            "groups list",
            "groups describe g",
            "consume -t u -G g -e",
            "groups delete g --yes",
            "topics delete u --yes",
        ] {
            shell.run(args).await.ends(0, "");
        }
    };
    tokio::join!(
        run_all(Behavior::BlackHoled),
        run_all(Behavior::Mute),
        run_all(Behavior::Closing)
    );
}
