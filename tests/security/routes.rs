//! `broker.address.map` and `proxy.url`. `tests/kafka/security` has real proxies.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redial::config::Endpoint;
use redial::diagnostics::{Cause, Outcome};
use redial::net::{Connector, ProxyErrorKind, Socket};
use redial::producer::{Producer, Record};
use redial::testkit::Behavior::{self, BlackHoled, Closing, Frozen, Http, Live, Mute, Refusing};
use redial::testkit::{Address, Network};
use redial::{BoxFuture, Client, Config, ErrorKind};
use tokio::time::Instant;

use crate::secrets::assert_hidden;
use crate::support::*;

const SCHEMES: [&str; 3] = ["socks5h", "socks5", "http"];

/// A broker with TLS, behind a proxy at `proxy.test`. Only for `socks5` does the client's DNS know it.
struct Tunnelled<const N: usize> {
    rig: Rig,
    proxy: Proxy,
    broker: Address,
    addresses: [Address; N],
    config: Config,
}

fn tunnelled<const N: usize>(scheme: &str, behaviors: [Behavior; N]) -> Tunnelled<N> {
    let rig = Rig::new();
    let [broker] = rig.publish([rig.listener(rig.server()).destination()]);
    let proxy = Proxy::new(&rig.net);
    for host in HOSTS.into_iter().filter(|_| scheme != "socks5") {
        rig.net.dns().remove(host);
        proxy.state.lock().names.insert(host.into(), broker.ip());
    }
    Tunnelled {
        addresses: rig.net.host("proxy.test", proxy.destination(), behaviors),
        config: rig.tls(&[("proxy.url", &format!("{scheme}://proxy.test:9092"))]),
        rig,
        proxy,
        broker,
    }
}

/// How long each of `faults` holds up the next record.
async fn pauses(rig: &Rig, config: Config, faults: &[&dyn Fn()]) -> Vec<Duration> {
    rig.cluster.create_topic("orders", 1);
    let producer = Producer::new(&rig.connect(config).await.unwrap());
    let deliver = async || {
        let began = Instant::now();
        let delivery = producer.try_send(Record::to("orders").value("v")).unwrap();
        delivery.await.unwrap();
        began.elapsed()
    };
    let mut pauses = Vec::new();
    for fault in faults {
        for _ in 0..20 {
            deliver().await;
        }
        fault();
        pauses.push(deliver().await);
    }
    assert_eq!(rig.cluster.values("orders", 0).len(), 21 * faults.len());
    pauses
}

#[tokio::test(start_paused = true)]
async fn a_mapped_name_is_never_resolved_and_is_still_the_one_that_tls_checks() {
    let rig = Rig::new();
    let listener = rig.listener(rig.server());
    let [first, _] = (rig.net).host("forward.test", listener.destination(), [Live, Live]);
    let map = "kafka.test=forward.test, B1.kafka.test.:9092=forward.test:9092";
    let config = rig.tls(&[("broker.address.map", map)]);
    let pause = pauses(&rig, config, &[&|| first.set(BlackHoled)]).await[0];
    assert!(pause < Duration::from_millis(100), "{pause:?}");
    assert_eq!(listener.last().sni.unwrap(), "b1.kafka.test");
    assert_eq!(
        HOSTS.map(|host| rig.net.dns().queries(host, redial::dns::Family::V4)),
        [0, 0]
    );

    let other = rig.listener(Server::new(
        rig.ca.issue(named("broker", &["forward.test"])),
    ));
    rig.net.host("forward.test", other.destination(), [Live]);
    let error = rig.failure(rig.tls(&[("broker.address.map", map)])).await;
    assert_says(error, &["is valid for forward.test, not for kafka.test"]);
}

#[tokio::test(start_paused = true)]
async fn a_mapping_that_fails_names_where_it_leads() {
    let rig = Rig::new();
    for (to, code, expected) in [
        (
            "gone.test:1",
            "dns-nxdomain",
            "broker.address.map leads to gone.test:1: no such name",
        ),
        ("127.0.0.1:1", "address-refused", "127.0.0.1:1"),
    ] {
        let config = rig.config(&[("broker.address.map", &format!("kafka.test={to}"))]);
        assert_says(rig.failure(config.clone()).await, &[expected]);
        assert_says(
            rig.diagnose(config).await,
            &[code, expected, "broker.address.map"],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_programs_own_map_goes_first_and_may_panic() {
    let rig = Rig::new();
    let [own, configured] =
        ["own.test", "set.test"].map(|it| rig.net.host(it, &rig.cluster.broker(1), [Live]));
    let config = rig.config(&[(
        "broker.address.map",
        "kafka.test=set.test,b1.kafka.test=gone.test",
    )]);
    let map =
        |it: &Endpoint| (it.host == "b1.kafka.test").then(|| Endpoint::new("own.test", it.port));
    let client = rig
        .net
        .client(config.clone())
        .address_map(map)
        .connect()
        .await;
    ask(&client.unwrap(), 1).await.unwrap();
    assert_eq!((own[0].accepted(), configured[0].accepted()), (1, 1));

    let client = rig
        .net
        .client(config)
        .address_map(|_| panic!("oops"))
        .connect()
        .await;
    assert_says(client.unwrap_err(), &["the address map panicked: oops"]);
}

#[tokio::test(start_paused = true)]
async fn a_connector_learns_the_name_that_was_resolved() {
    struct Naming(Network, Arc<Mutex<Vec<String>>>);

    impl Connector for Naming {
        fn connect(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
            unreachable!()
        }

        fn connect_named<'a>(
            &'a self,
            name: &'a Endpoint,
            address: SocketAddr,
        ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
            self.1.lock().push(name.to_string());
            self.0.connect(address)
        }
    }

    let (rig, names) = (Rig::new(), Arc::default());
    let builder = rig.net.client(rig.config(&[]));
    let client = builder.connector(Naming(rig.net.clone(), Arc::clone(&names)));
    ask(&client.connect().await.unwrap(), 1).await.unwrap();
    assert_eq!(*names.lock(), ["kafka.test:9092", "b1.kafka.test:9092"]);
}

#[tokio::test(start_paused = true)]
async fn only_socks5_resolves_the_brokers_here_and_the_proxys_addresses_are_raced() {
    for scheme in SCHEMES {
        let it = tunnelled(scheme, [BlackHoled, Refusing, Mute, Live]);
        let began = Instant::now();
        let client = it.rig.connect(it.config.clone()).await.unwrap();
        ask(&client, 1).await.unwrap();
        assert!(
            began.elapsed() < Duration::from_millis(500),
            "{scheme}: {:?}",
            began.elapsed()
        );

        let queries = HOSTS.map(|host| it.rig.net.dns().queries(host, redial::dns::Family::V4));
        let expected = match scheme {
            "socks5" => HOSTS.map(|_| it.broker.socket_addr().to_string()),
            _ => HOSTS.map(|host| format!("{host}:9092")),
        };
        assert_eq!(it.proxy.state.lock().targets, expected);
        assert_eq!(queries == [0, 0], scheme != "socks5");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_behind_the_proxy_or_on_the_way_to_it_costs_under_three_tenths_of_a_second() {
    for scheme in SCHEMES {
        let it = tunnelled(scheme, [Live, Live, Live]);
        let in_use = |set: Behavior| {
            let is_used = |it: &&Address| it.open_connections() > 0;
            it.addresses.iter().rfind(is_used).unwrap().set(set);
        };
        let faults: [&dyn Fn(); 4] = [
            &|| in_use(BlackHoled),
            &|| in_use(Frozen),
            &|| it.broker.freeze_flows(),
            &|| it.broker.forget_flows(),
        ];
        let pauses = pauses(&it.rig, it.config.clone(), &faults).await;
        println!("{scheme}: {pauses:?}");
        assert!(
            pauses.iter().all(|it| it.as_millis() < 300),
            "{scheme}: {pauses:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_proxys_login_is_decoded_tried_once_and_never_shown() {
    for scheme in SCHEMES {
        let it = tunnelled(scheme, [Live, Live]);
        it.proxy.state.lock().login = Some("ann:h@rse/ok#1");
        let config = |login| {
            with(
                it.config.clone(),
                &[("proxy.url", &format!("{scheme}://{login}proxy.test:9092"))],
            )
        };
        for login in ["ann:h%40rse%2Fok%231@", "ann:h@rse/ok#1@"] {
            it.rig.connect(config(login)).await.unwrap();
        }
        for (login, expected) in [
            ("", "wants a login"),
            ("ann:rse-no@", "refuses the user name"),
        ] {
            it.proxy.state.lock().logins = 0;
            let error = it.rig.failure(config(login)).await;
            assert_eq!(
                (error.kind(), it.proxy.state.lock().logins),
                (ErrorKind::Auth, 1)
            );
            let findings = it.rig.diagnose(config(login)).await;
            assert_says(&findings, &["error proxy-refused", expected, "proxy.url"]);
            let printed = format!("{error:?} {findings} {:?} {}", config(login), logs::take());
            assert_hidden(&printed, "rse-no");
            assert_hidden(&printed, "rse/ok");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_of_a_proxy_is_told_from_the_brokers() {
    use ProxyErrorKind::{Forbidden, Protocol, Unavailable, Unreachable};
    type Fault = fn(&Tunnelled<1>);
    let faults: [(Fault, _, _, _); 5] = [
        (
            |it| it.addresses[0].set(Refusing),
            Unavailable,
            "proxy-unreachable",
            "can't be reached",
        ),
        (
            |it| it.addresses[0].set(Http),
            Protocol,
            "proxy-unreachable",
            "does not answer as",
        ),
        (
            |it| it.addresses[0].set(Closing),
            Unreachable,
            "proxy-refused",
            "closed the connection",
        ),
        (
            |it| it.proxy.state.lock().forbids = true,
            Forbidden,
            "proxy-refused",
            "does not allow",
        ),
        (
            |it| it.broker.set(Refusing),
            Unreachable,
            "proxy-refused",
            "can't connect to",
        ),
    ];
    for scheme in SCHEMES {
        for (fault, kind, code, expected) in faults {
            let it = tunnelled(scheme, [Live]);
            fault(&it);
            let error = it.rig.failure(it.config.clone()).await;
            let cause = &error.attempts()[0].cause;
            assert!(
                matches!(cause, Some(Cause::Proxy(it)) if it.kind() == kind),
                "{scheme}: {error}"
            );
            let findings = it.rig.diagnose(it.config.clone()).await;
            assert_says(findings, &[code, "the proxy proxy.test:9092", expected]);
        }
        let it = tunnelled(scheme, [Mute]);
        assert_says(
            it.rig.diagnose(it.config.clone()).await,
            &["proxy-unreachable", "silent"],
        );
        it.rig.net.dns().remove("proxy.test");
        assert_says(
            it.rig.failure(it.config.clone()).await,
            &["proxy.test:9092", "no such name"],
        );
        it.rig
            .net
            .host("proxy.test", it.proxy.destination(), [Live]);
        assert_eq!(it.rig.diagnose(it.config.clone()).await, "");
    }
}

#[tokio::test(start_paused = true)]
async fn the_doctor_finds_a_mapping_through_a_proxy() {
    let it = tunnelled("socks5h", [Live]);
    it.proxy.state.lock().names.remove("b1.kafka.test");
    let findings = it.rig.diagnose(it.config.clone()).await;
    let map = "b1.kafka.test:9092=kafka.test:9092";
    assert_says(
        findings,
        &[
            "error proxy-refused",
            &format!("broker.address.map={map}\n"),
        ],
    );
    assert_eq!(
        it.rig
            .diagnose(with(it.config.clone(), &[("broker.address.map", map)]))
            .await,
        ""
    );
}

#[tokio::test(start_paused = true)]
async fn an_advertised_name_cannot_add_to_a_proxys_request() {
    let it = tunnelled("http", [Live]);
    (it.rig.cluster.broker(1)).advertise(Endpoint::new("a:1 HTTP/1.1\r\nX-Evil: b", 9092));
    let client: Client = it.rig.connect(it.config.clone()).await.unwrap();
    let error = ask(&client, 1).await.unwrap_err();
    assert_eq!(outcomes(error.attempts()), [Outcome::Unreachable]);
    assert_says(error, &["that is no host name"]);
    assert_eq!(it.proxy.state.lock().targets, ["kafka.test:9092"]);
}
