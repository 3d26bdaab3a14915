//! What a worker advertises.

use redial::testkit::{DnsFault, Network};

use super::*;

fn advertising(host: &str) -> String {
    format!("rest.advertised.host.name={host}\n")
}

#[test]
fn loopback_is_an_error_in_a_group_and_a_warning_alone() {
    for host in ["localhost", "LocalHost.", "127.0.1.1", "[::1]", "0.0.0.0"] {
        workers(&[&advertising("w1"), &advertising(host)])
            .finds(&[LOOPBACK])
            .says("2.properties:6");
        workers(&[&advertising(host)]).finds(&[LOOPBACK_ALONE]);
    }
}

#[test]
fn a_name_that_only_looks_like_loopback_is_fine() {
    workers(&[&advertising("localhost-1"), &advertising("127.example.com")]).finds(&[]);
}

#[test]
fn a_namesake_group_on_another_cluster_is_another_group() {
    workers(&[&advertising("localhost"), "bootstrap.servers=other:9092"]).finds(&[LOOPBACK_ALONE]);
}

#[test]
fn the_listener_is_advertised_when_no_name_is() {
    let listener = "listeners=https://w1:8443,http://localhost:8083\n";
    workers(&["", listener])
        .finds(&[LOOPBACK])
        .says("listeners advertises");
    workers(&["", &format!("{listener}rest.advertised.listener=https")]).finds(&[]);
    workers(&["", &format!("{listener}{}", advertising("w2"))]).finds(&[]);
    workers(&["listeners=http://:8083", "listeners=http://:8083"]).finds(&[]);
}

#[test]
fn a_standalone_worker_may_advertise_anything() {
    let text = "offset.storage.file.filename=/tmp/o\nrest.advertised.host.name=localhost";
    Folder::new().file("w", text).connect("w").finds(&[]);
}

#[test]
fn a_finding_gives_the_file_line_and_worker() {
    let run = compose(&[service("a", "a", ""), service("b", "localhost", "")]);
    let finding = &run
        .finds(&[LOOPBACK])
        .says("compose.yaml:12: worker b: ")
        .json()["findings"][0];
    assert_eq!(finding["file"], "compose.yaml");
    assert_eq!(finding["line"], 12);
    assert_eq!(finding["worker"], "b");
}

#[test]
fn on_the_hosts_network_loopback_works_but_ports_collide() {
    let on_host = |name| service(name, "localhost", "network_mode: host");
    compose(&[on_host("a"), on_host("b")]).finds(&[DUPLICATE, LOOPBACK_ALONE, LOOPBACK_ALONE]);
}

#[test]
fn two_workers_may_share_a_host_but_not_its_port() {
    let host = advertising("w");
    workers(&[&host, &advertising("W.")])
        .finds(&[DUPLICATE])
        .says("`w:8083`");
    workers(&[
        &host,
        &format!("{host}rest.advertised.port=8083\nrest.port=1"),
    ])
    .finds(&[DUPLICATE]);
    for other in [
        "rest.advertised.port=8084",
        "listeners=http://:8084",
        "rest.port=8084",
        "bootstrap.servers=other:9092",
    ] {
        workers(&[&host, &format!("{host}{other}")]).finds(&[]);
    }
}

#[test]
fn replicas_count_as_workers() {
    compose(&[service("a", "a", "deploy: {replicas: 3}")])
        .finds(&[DUPLICATE])
        .says("3 replicas");
    compose(&[service("a", "localhost", "scale: 2")]).finds(&[LOOPBACK]);
    compose(&[service("a", "a", "deploy: {replicas: 1}")]).finds(&[]);
}

#[test]
fn a_service_with_no_replicas_meets_nobody() {
    compose(&[service("a", "a", ""), service("b", "a", "scale: 0")]).finds(&[]);
}

#[test]
fn workers_of_different_profiles_never_meet() {
    let pair = |profile| {
        [
            service("a", "a", "profiles: [x]"),
            service("b", "a", profile),
        ]
    };
    compose(&pair("profiles: [y]")).finds(&[]);
    compose(&pair("profiles: [x, y]")).finds(&[DUPLICATE]);
}

#[test]
fn a_name_that_compose_does_not_have_is_unresolvable() {
    compose(&[service("a", "a", ""), service("b", "connect-b", "")])
        .finds(&[UNRESOLVABLE])
        .says("`connect-b`");
    compose(&[service("b", "connect-b", "")]).finds(&[MAYBE_UNRESOLVABLE]);
}

#[test]
fn every_name_that_docker_gives_resolves() {
    for (host, keys) in [
        ("B", ""),
        ("x", "hostname: x"),
        ("x.corp", "hostname: x, domainname: corp"),
        ("x", "container_name: x"),
        ("x", "networks: {default: {aliases: [x]}}"),
        ("shop-b-1", ""),
        ("b.shop_default", ""),
        ("10.1.2.3", ""),
        ("host.docker.internal", ""),
        ("kafka", "network_mode: 'service:kafka'"),
    ] {
        compose(&[
            service("a", "a", ""),
            service("b", host, keys),
            "name: shop".into(),
        ])
        .finds(&[]);
    }
    for keys in [
        "links: ['b:x']",
        "extra_hosts: ['x:10.1.2.3']",
        "extra_hosts: {x: 10.1.2.3}",
    ] {
        compose(&[service("a", "a", keys), service("b", "x", "")]).finds(&[]);
    }
}

#[test]
fn a_name_resolves_only_on_a_shared_network() {
    let apart = [
        service("a", "a", "networks: [left]"),
        service("b", "b", "networks: [right]"),
    ];
    compose(&apart).finds(&[UNRESOLVABLE, UNRESOLVABLE]);
    let alias_elsewhere = service("b", "x", "networks: {default: , back: {aliases: [x]}}");
    compose(&[service("a", "a", ""), alias_elsewhere]).finds(&[UNRESOLVABLE]);
}

#[test]
fn a_name_that_outside_dns_may_know_is_only_a_warning() {
    compose(&[service("a", "a", ""), service("b", "b.example.com", "")])
        .finds(&[MAYBE_UNRESOLVABLE]);
    compose(&[service("a", "a", "dns_search: corp"), service("b", "x", "")])
        .finds(&[MAYBE_UNRESOLVABLE]);
}

#[tokio::test]
async fn dns_is_asked_only_with_resolve() {
    let network = Network::loopback().unwrap();
    network.dns().set("w1.test", [network.spare_ip()]);
    network.dns().fail("w3.test", DnsFault::ServerFailure);
    let server = network.dns().server().unwrap();
    let run = async |(folder, arguments): (Folder, String), flag| {
        let arguments = format!(
            "connect --timeout 600 --json -X dns.servers={server} -X dns.timeout.ms=60000 {flag} {arguments}"
        );
        tokio::task::spawn_blocking(move || folder.doctor(&arguments))
            .await
            .unwrap()
    };
    let files = |second| worker_files(&[&advertising("w1.test"), &advertising(second)]);
    run(files("w2.test"), "").await.finds(&[]);
    assert_eq!(network.dns().total_queries(), 0);
    run(files("w2.test"), "--resolve")
        .await
        .finds(&[UNRESOLVABLE])
        .says("`w2.test`");
    run(files("w3.test"), "--resolve")
        .await
        .finds(&[])
        .says("SERVFAIL");

    let stack = |host| {
        (
            compose_file(&[service("a", "a", ""), service("b", host, "")]),
            "compose.yaml".into(),
        )
    };
    run(stack("w1.test"), "--resolve").await.finds(&[]);
    run(stack("w2.test"), "--resolve")
        .await
        .finds(&[UNRESOLVABLE]);
}

#[test]
fn loopback_listeners_of_their_own_work_on_one_machine() {
    let first = "listeners=http://localhost:8081\n";
    for second in ["localhost:8082", "127.0.0.2:8081"] {
        workers(&[first, &format!("listeners=http://{second}")])
            .finds(&[LOOPBACK_ALONE; 2])
            .says("runs on one machine");
    }
    for second in [
        "listeners=http://127.0.0.1:8081",
        "listeners=http://0.0.0.0:8082",
        "listeners=http://localhost:8082\nrest.advertised.host.name=localhost",
    ] {
        workers(&[first, second]).finds(&[LOOPBACK; 2]);
    }
    let variables = |port| format!("CONNECT_GROUP_ID=g\nCONNECT_LISTENERS=http://localhost:{port}");
    Folder::new()
        .file("1.env", variables(8081))
        .file("2.env", variables(8082))
        .connect("1.env 2.env")
        .finds(&[LOOPBACK; 2]);
}

#[test]
fn a_name_that_an_unknown_value_may_give_is_noted_and_no_mistake() {
    let check =
        |host, rest: &str| compose(&[service("a", "a", ""), service("b", host, ""), rest.into()]);
    for (host, rest) in [
        ("prod-b-1", "name: ${STACK}"),
        ("b.prod_default", "name: $STACK"),
        ("b.prod", "networks: {default: {name: $NET}}"),
        ("lb", "  other: {container_name: '${X}'}"),
        ("prod-lb", "  other: {hostname: $X-lb}"),
        ("lb-1", "  other: {hostname: 'lb-{{.Task.Slot}}'}"),
        ("lb", "  other: {networks: {default: {aliases: [$X]}}}"),
        ("lb", "  lb: {networks: [$NET]}"),
        ("lb", "  other: {extends: $BASE}"),
        ("lb", "include: [$MORE]"),
    ] {
        check(host, rest).finds(&[]).says("note: ");
    }
    for (host, rest) in [
        ("prod-c-1", "name: ${STACK}"),
        ("prod-b-1", "name: shop"),
        ("lb", "networks: {default: {name: $NET}}"),
        ("lb", "  other: {container_name: '${X}-db'}"),
        ("lb", "  other: {container_name: $X, networks: [back]}"),
        ("lb", "  other: {env_file: $X}"),
    ] {
        check(host, rest).finds(&[UNRESOLVABLE]);
    }
}
