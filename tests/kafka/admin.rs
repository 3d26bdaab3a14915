//! The admin calls, and `redial topics` and `redial groups`.

#[path = "../admin/scenario.rs"]
mod scenario;

use redial::admin::Admin;
use redial::consumer::{Consumer, Start};
use redial::testkit::Behavior::{BlackHoled, Live};
use redial::{Client, Config};
use serde_json::Value;

use crate::support::{Kafka, Program, java, major_version, redial};
use scenario::{only, outcomes};

async fn connect(kafka: &Kafka) -> Client {
    Client::connect(Config::new(&kafka.direct()).unwrap())
        .await
        .unwrap()
}

fn protocols() -> &'static [&'static str] {
    &["classic", "consumer"][..if major_version() < 4 { 1 } else { 2 }]
}

pub fn consumer_group_command(kafka: &Kafka) -> Program {
    let tool = java("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand");
    tool.args([
        "--bootstrap-server",
        &kafka.direct(),
        "--timeout",
        "100000",
        "--describe",
    ])
}

/// Group, topic, partition, committed offset, end, lag and member, from that tool's table.
pub fn their_rows(table: &str) -> Vec<String> {
    let rows = table
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let rows = rows.filter(|it| it.len() == 9 && it[2].parse::<i32>().is_ok());
    let mut rows = Vec::from_iter(rows.map(|it| it[..7].join(" ")));
    rows.sort();
    rows
}

/// The same, from `groups describe --json`.
pub fn our_rows(json: &str) -> Vec<String> {
    let answer: Value = serde_json::from_str(json).unwrap();
    let cell = |value: &Value| value.to_string().replace('"', "").replace("null", "-");
    let mut rows = Vec::new();
    for group in answer["groups"].as_array().unwrap() {
        for row in group["offsets"].as_array().unwrap() {
            let cells = ["topic", "partition", "committed", "end", "lag", "member"]
                .map(|it| cell(&row[it]));
            rows.push(format!("{} {}", cell(&group["id"]), cells.join(" ")));
        }
    }
    rows.sort();
    rows
}

mod every_version {
    use redial::admin::AdminErrorKind::{NotFound, Rejected};
    use redial::admin::{ConfigChange, ConfigResource, ConfigSource};
    use redial::consumer::TopicPartition;

    use super::*;
    use crate::support::eventually;

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn topics_and_groups_behave_as_in_the_fake() {
        let client = connect(Kafka::shared().await).await;
        scenario::topics(&client).await;
        for protocol in protocols() {
            scenario::groups(&client, protocol).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn more_offsets_are_committed_than_one_batch_holds() {
        let (kafka, name) = (Kafka::shared().await, "admin-large-commit");
        kafka.create_topic_with(name, 270, &[]).await;
        let config = Config::new(&kafka.direct()).unwrap().with("group.id", name);
        let client = Client::connect(config.unwrap()).await.unwrap();
        let (admin, consumer) = (Admin::new(&client), Consumer::new(&client));
        let all = (0..270).map(|it| (TopicPartition::new(name, it), 1, "x".repeat(4000)));
        consumer.handle().commit_with_metadata(all).await.unwrap();
        assert_eq!(only(admin.group_offsets([name]).await).len(), 270);
        only(admin.delete_groups([name]).await);
        only(admin.delete_topics([name]).await);
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn configs_are_read_and_changed() {
        let (kafka, name) = (Kafka::shared().await, "admin-configs");
        let configs = [("retention.ms", "5000"), ("segment.ms", "7000")];
        kafka.create_topic_with(name, 1, &configs).await;
        let admin = Admin::new(&connect(kafka).await);
        let [topic, absent] = [name, "admin-none"].map(|it| ConfigResource::Topic(it.into()));
        let (broker, defaults) = (ConfigResource::Broker(1), ConfigResource::BrokerDefaults);
        let changes = [
            (
                topic.clone(),
                ConfigChange::set("max.message.bytes", "9000"),
            ),
            (topic.clone(), ConfigChange::unset("segment.ms")),
            (
                broker.clone(),
                ConfigChange::set("log.cleaner.threads", "many"),
            ),
            (
                defaults.clone(),
                ConfigChange::set("max.connections", "99999"),
            ),
        ];
        assert_eq!(
            outcomes(admin.alter_configs(changes).await),
            [Ok(()), Err(Rejected), Ok(())]
        );

        let entry = async |resource: &ConfigResource, name: &str| {
            let entry = only(admin.describe_configs([resource.clone()]).await).remove(name)?;
            Some((entry.value?, entry.source))
        };
        for (resource, name, value, source) in [
            (&topic, "max.message.bytes", "9000", ConfigSource::Topic),
            (&topic, "retention.ms", "5000", ConfigSource::Topic),
            (&topic, "segment.ms", "604800000", ConfigSource::Default),
            (
                &defaults,
                "max.connections",
                "99999",
                ConfigSource::BrokerDefaults,
            ),
            (&broker, "num.io.threads", "2", ConfigSource::File),
        ] {
            let expected = (value.to_owned(), source);
            eventually(name, async || {
                entry(resource, name).await.filter(|it| *it == expected)
            })
            .await;
        }
        assert_eq!(
            outcomes(admin.describe_configs([absent]).await),
            [Err(NotFound)]
        );
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn acls_are_created_listed_enforced_and_deleted() {
    use redial::admin::AdminErrorKind::{Denied, Rejected, Unsupported};
    use redial::admin::{Acl, AclFilter, Operation, Pattern, Permission, ResourceKind};

    use crate::support::eventually;

    let without = Admin::new(&connect(Kafka::shared().await).await);
    let refusal = without.describe_acls(&AclFilter::default()).await;
    assert_eq!(refusal.unwrap_err().kind(), Unsupported);

    let authorizer = match major_version() {
        ..3 => "kafka.security.authorizer.AclAuthorizer",
        _ => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    };
    let kafka = Kafka::builder().property("authorizer.class.name", authorizer);
    let kafka = kafka
        .property("allow.everyone.if.no.acl.found", true)
        .start()
        .await;
    kafka.create_topic("secret-plans", 1).await;
    let admin = Admin::new(&connect(&kafka).await);
    let mut deny = Acl::allow(
        "User:ANONYMOUS",
        Operation::All,
        ResourceKind::Topic,
        "secret",
    );
    (deny.pattern, deny.permission) = (Pattern::Prefixed, Permission::Deny);
    let allow = Acl::allow(
        "User:billing",
        Operation::Read,
        ResourceKind::Group,
        "billing",
    );
    let bad = Acl::allow("no type", Operation::Read, ResourceKind::Group, "z");
    let created = admin.create_acls([deny.clone(), allow.clone(), bad]).await;
    assert_eq!(outcomes(created), [Ok(()), Ok(()), Err(Rejected)]);

    let listed = async |filter: &AclFilter, expected: &[Acl]| {
        let is_so = async || (admin.describe_acls(filter).await.unwrap() == expected).then_some(());
        eventually("the ACLs", is_so).await;
    };
    listed(&AclFilter::default(), &[deny.clone(), allow.clone()]).await;
    let mut applying = AclFilter::default();
    (applying.name, applying.pattern) = (Some("secret-plans".into()), Some(Pattern::Matching));
    listed(&applying, std::slice::from_ref(&deny)).await;
    assert_eq!(
        outcomes(admin.describe_topics(["secret-plans"]).await),
        [Err(Denied)]
    );

    let deleted = only(admin.delete_acls([deny.clone().into()]).await);
    assert!(deleted.len() == 1 && deleted[&deny].is_ok(), "{deleted:?}");
    listed(&AclFilter::default(), &[allow]).await;
}

/// Our side goes through names whose first address is dead.
#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn lag_is_what_kafkas_own_tool_shows() {
    let kafka = Kafka::shared().await;
    let front = kafka.front("NAMED", [BlackHoled, Live]);
    let config = front.config();
    let ours = |args: &str| {
        let dns = format!("dns.servers={}", config.dns_servers[0]);
        let command = redial(&format!(
            "b1.kafka.test.:{}",
            config.bootstrap_servers[0].port
        ));
        command
            .args(["-X", &dns, "-X", "request.timeout.ms=100000"])
            .args(args.split(' '))
    };
    ours("topics create lag --partitions 3 --config retention.ms=86400000")
        .run()
        .await;
    ours("produce -t lag -p 0")
        .stdin("x\n".repeat(10))
        .run()
        .await;
    ours("produce -t lag -p 1")
        .stdin("x\n".repeat(4))
        .run()
        .await;
    assert!(
        ours("topics describe lag")
            .run()
            .await
            .contains("\n  retention.ms=86400000\n")
    );
    ours("groups reset lag-idle -t lag -o -6 --execute")
        .run()
        .await;

    let (mut groups, mut members) = (vec!["lag-idle".to_owned()], Vec::new());
    for protocol in protocols() {
        let group = format!("lag-{protocol}");
        ours(&format!("groups reset {group} -t lag -p 0 -o 3 --execute"))
            .run()
            .await;
        let settings = [
            ("group.id", &*group),
            ("group.protocol", protocol),
            ("enable.auto.commit", "false"),
        ];
        let config = settings.iter().fold(config.clone(), |config, it| {
            config.with(it.0, it.1).unwrap()
        });
        let mut consumer = Consumer::new(&Client::new(config).unwrap());
        consumer.subscribe(["lag"], Start::Stored).unwrap();
        assert_eq!(consumer.recv().await.unwrap().offset(), 3);
        let mut refused = ours(&format!("groups reset {group} -t lag -o 0 --execute")).spawn();
        assert_eq!(refused.wait().await.code(), Some(1));
        members.push(consumer);
        groups.push(group);
    }

    let flags = groups.iter().flat_map(|it| ["--group", it]);
    let theirs = their_rows(&consumer_group_command(kafka).args(flags).run().await);
    let described = ours("groups describe --json").args(&groups).run().await;
    assert_eq!(our_rows(&described), theirs);
    assert_eq!(theirs.len(), 3 * groups.len());
    assert!(
        theirs.contains(&"lag-idle lag 0 4 10 6 -".to_owned()),
        "{theirs:?}"
    );

    // Other tests' topics come and go, which may leave gaps.
    for (args, start) in [("topics list", "lag "), ("groups list", "lag-idle ")] {
        let mut list = ours(args).spawn();
        list.wait().await;
        assert!(
            list.stdout().lines().any(|it| it.starts_with(start)),
            "{}",
            list.stderr()
        );
    }
    ours("groups delete lag-idle --yes").run().await;
    ours("topics delete lag --yes").run().await;
}
