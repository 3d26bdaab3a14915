//! Kerberos, through the command, since the library is set up by the environment.

use std::fs;
use std::time::Duration;

use redial::Client;
use redial::testkit::Behavior::Live;
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;
use tokio::time::sleep;

use super::kdc::{Kdc, REALM};
use super::{keep_busy, properties};
use crate::proxy::Sidecar;
use crate::support::{Front, Kafka, Listener, PATIENCE, Port, Program};

const REDIAL: &str = env!("CARGO_BIN_EXE_redial");
const MODULE: &str = "com.sun.security.auth.module.Krb5LoginModule required";
/// Of a session, and of a ticket of the principal `brief`.
const BRIEF: Duration = Duration::from_secs(10);

struct Realm {
    kdc: Kdc,
    kafka: Kafka,
}

impl Realm {
    async fn shared() -> &'static Self {
        static SHARED: OnceCell<Realm> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    async fn start() -> Self {
        let brief = format!("{}s", BRIEF.as_secs());
        let principals = [
            "kafka/b1.kafka.test",
            "kafka/localhost",
            "other/b1.kafka.test",
            "ann",
            "bob",
        ]
        .map(|it| (it, "1d"));
        let kdc = Kdc::start(&[&principals[..], &[("brief", &brief)]].concat()).await;
        let login = |host| {
            format!(
                "{MODULE} isInitiator=false storeKey=true useKeyTab=true keyTab=\"{}\" \
                 principal=\"kafka/{host}@{REALM}\";",
                kdc.path("kafka")
            )
        };
        let kafka = Kafka::builder()
            .listener(Listener::new("REALM", "SASL_PLAINTEXT"))
            .listener(Listener::new("LOCAL", "SASL_PLAINTEXT").advertise("localhost:{port}"))
            .property("broker.session.timeout.ms", PATIENCE.as_millis())
            .property("zookeeper.session.timeout.ms", PATIENCE.as_millis())
            .property("sasl.enabled.mechanisms", "GSSAPI")
            .property("sasl.kerberos.service.name", "kafka")
            .property(
                "listener.name.realm.gssapi.sasl.jaas.config",
                login("b1.kafka.test"),
            )
            .property(
                "listener.name.local.gssapi.sasl.jaas.config",
                login("localhost"),
            )
            .property("connections.max.reauth.ms", BRIEF.as_millis())
            .jvm_option(format!(
                "-Djava.security.krb5.conf={}",
                kdc.path("krb5.conf")
            ));
        Self {
            kafka: kafka.start().await,
            kdc,
        }
    }

    fn keytab(&self, user: &str) -> String {
        format!(
            "sasl.kerberos.keytab={}\nsasl.kerberos.principal={user}\n",
            self.kdc.path(user)
        )
    }

    async fn kinit(&self, cache: &str, user: &str, lifetime: &str) {
        let kinit = self.kdc.program("kinit", cache);
        kinit
            .args(["-l", lifetime, "-k", "-t", &self.kdc.path(user), user])
            .run()
            .await;
    }
}

/// As people write it, with no mechanism, since GSSAPI is other clients' default.
fn file(front: &Front<1>, settings: &str) -> NamedTempFile {
    let dns = front.config().dns_servers[0];
    let base = format!(
        "dns.servers={dns}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.kerberos.service.name=kafka\n"
    );
    properties(front, &(base + settings))
}

/// What the doctor says, and whether it is content.
async fn diagnose(redial: Program, front: &Front<1>, settings: &str) -> (bool, String) {
    let file = file(front, settings);
    let mut doctor = redial
        .args(["doctor", "--timeout", "300", "-F"])
        .args([file.path()])
        .spawn();
    (
        doctor.wait().await.success(),
        doctor.stdout() + &doctor.stderr(),
    )
}

#[track_caller]
fn assert_finds((is_content, said): (bool, String), expected: &[&str]) {
    assert_eq!(is_content, expected.is_empty(), "{said}");
    assert!(
        expected.iter().all(|it| said.contains(it)),
        "{expected:?}: {said}"
    );
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn the_proxy_renews_tickets_and_sessions_from_a_keytab_under_load() {
    let (Realm { kdc, kafka }, topic) = (Realm::shared().await, "kerberos-renewal");
    kafka.create_topic(topic, 1).await;
    let front = kafka.front("REALM", [Live]);
    let line = format!(
        "useKeyTab=true storeKey=true keyTab=\"{}\" principal=\"brief@{REALM}\";",
        kdc.path("brief")
    );
    let file = file(&front, &format!("sasl.jaas.config={MODULE} {line}"));
    let options = ["-F", file.path().to_str().unwrap()];
    let proxy = Sidecar::start_as(kdc.program(REDIAL, "proxy"), &front.config(), &options).await;
    let client = Client::new(front.network().config(&proxy.servers)).unwrap();
    let mut seen = 0;
    let lost_one = || {
        let losses = proxy.log().matches("lost the connection").count();
        losses > std::mem::replace(&mut seen, losses)
    };
    let records = keep_busy(&client, topic, 2 * BRIEF, lost_one).await;
    let (tickets, sessions) = (kdc.logins("brief"), front.addresses(1)[0].accepted());
    println!("{records} records under {tickets} tickets, in {sessions} sessions");
    assert!(tickets >= 3 && sessions > front.addresses(1)[0].open_connections());
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_ticket_in_the_cache_is_used_and_never_replaced_by_anothers() {
    let (realm, topic) = (Realm::shared().await, "kerberos-cache");
    realm.kafka.create_topic(topic, 1).await;
    let (front, redial) = (realm.kafka.front("REALM", [Live]), || {
        realm.kdc.program(REDIAL, "own")
    });
    assert_finds(
        diagnose(redial(), &front, "").await,
        &["no Kerberos ticket", "`kinit`"],
    );
    realm.kinit("own", "ann", "1s").await;
    sleep(Duration::from_secs(2)).await;
    assert_finds(
        diagnose(redial(), &front, "").await,
        &["expired", "`kinit`"],
    );

    realm.kinit("own", "ann", "1h").await;
    let file = file(
        &front,
        &format!("sasl.jaas.config={MODULE} useTicketCache=true;"),
    );
    let run = |args: &[&str]| {
        redial()
            .args(args)
            .args(["-t", topic, "-F"])
            .args([file.path()])
    };
    run(&["produce"]).stdin("hello\n").run().await;
    assert_eq!(
        run(&["consume", "-e", "-o", "beginning"]).run().await,
        "hello\n"
    );

    let findings = diagnose(redial(), &front, &realm.keytab("bob")).await;
    assert_finds(findings, &["in use by ann@KAFKA.TEST", "KRB5CCNAME"]);
    let named = |cache| {
        format!(
            "sasl.jaas.config={MODULE} ticketCache=\"{}\";",
            realm.kdc.path(cache)
        )
    };
    assert_finds(diagnose(redial(), &front, &named("own.cache")).await, &[]);
    assert_finds(
        diagnose(redial(), &front, &named("other.cache")).await,
        &["set KRB5CCNAME="],
    );
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_bootstrap_alias_needs_its_canonical_name() {
    let realm = Realm::shared().await;
    let (front, redial) = (realm.kafka.front("LOCAL", [Live]), || {
        realm.kdc.program(REDIAL, "alias")
    });
    // The reverse name of every loopback address is `localhost`.
    let (config, _alias) = front.bootstrap(&realm.kafka, [Live]);
    let settings = format!(
        "{}bootstrap.servers={}\n",
        realm.keytab("ann"),
        config.bootstrap_servers[0]
    );
    let expected = [
        "kafka/kafka.test",
        "resolve_canonical_bootstrap_servers_only",
    ];
    assert_finds(diagnose(redial(), &front, &settings).await, &expected);
    let settings = settings + "client.dns.lookup=resolve_canonical_bootstrap_servers_only";
    assert_finds(diagnose(redial(), &front, &settings).await, &[]);
    redial()
        .args(["probe", "-F"])
        .args([file(&front, &settings).path()])
        .run()
        .await;
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn the_library_takes_a_keytab_from_the_environment_without_kinit() {
    let Realm { kdc, kafka } = Realm::shared().await;
    let redial = kdc.program(REDIAL, "library").env("PATH", "/none");
    let redial = redial.env("KRB5_CLIENT_KTNAME", kdc.path("ann"));
    assert_finds(
        diagnose(redial, &kafka.front("REALM", [Live]), "").await,
        &[],
    );
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn the_doctor_explains_each_fault() {
    let realm = Realm::shared().await;
    let (front, kdc) = (realm.kafka.front("REALM", [Live]), &realm.kdc);
    for (cache, fault, expected) in [
        (
            "a",
            "sasl.kerberos.service.name=kafak",
            [
                "not found in Kerberos database",
                "Set sasl.kerberos.service.name",
            ],
        ),
        (
            "b",
            "sasl.kerberos.service.name=other",
            ["refused the Kerberos ticket for other/b1", "own principal"],
        ),
        (
            "c",
            "sasl.kerberos.principal=bob",
            ["cannot log in as bob", "klist -k"],
        ),
        (
            "d",
            "sasl.kerberos.principal=eve",
            ["cannot log in as eve", "klist -k"],
        ),
        (
            "e",
            "sasl.kerberos.keytab=/none",
            ["cannot use the keytab /none", "No such file"],
        ),
    ] {
        let settings = realm.keytab("ann") + fault;
        assert_finds(
            diagnose(kdc.program(REDIAL, cache), &front, &settings).await,
            &expected,
        );
    }
    let late =
        kdc.program("faketime", "f")
            .args(["--exclude-monotonic", "-m", "-f", "-1h", REDIAL]);
    assert_finds(
        diagnose(late, &front, &realm.keytab("ann")).await,
        &["Clock skew", "A clock is wrong"],
    );

    let (settings, closed) = (
        fs::read_to_string(kdc.path("krb5.conf")).unwrap(),
        Port::reserve(),
    );
    let (head, rest) = settings.split_once("  kdc = ").unwrap();
    let rest = rest.split_once('\n').unwrap().1;
    let settings = format!(
        "{head}  kdc = 127.0.0.2:{}\n{rest}",
        closed.address().port()
    );
    fs::write(kdc.path("down.conf"), settings).unwrap();
    let cut_off = kdc
        .program(REDIAL, "g")
        .env("KRB5_CONFIG", kdc.path("down.conf"));
    assert_finds(
        diagnose(cut_off, &front, &realm.keytab("ann")).await,
        &["any KDC", "krb5.conf"],
    );
}
