//! Which servers are believed, and what is said of the others.

use rcgen::{ExtendedKeyUsagePurpose, date_time_ymd};
use redial::ErrorKind;
use redial::diagnostics::{Cause, Event, Outcome, Stage};
use redial::security::SecurityErrorKind;

use crate::support::*;

const NO_NAME_CHECK: Settings = &[("ssl.endpoint.identification.algorithm", "")];

/// Why the client refuses a server that presents `identity`.
async fn refusal(rig: &Rig, identity: Identity, settings: Settings<'_>) -> String {
    let listener = rig.serve(Server::new(identity));
    let error = rig.failure(rig.tls(settings)).await;
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(listener.handshakes().is_empty());
    let [attempt] = error.attempts() else {
        panic!("{error}")
    };
    assert_eq!((attempt.stage, attempt.outcome), (Stage::Tls, Outcome::Tls));
    let Some(Cause::Security(cause)) = &attempt.cause else {
        panic!("{error}")
    };
    assert_eq!(cause.kind(), SecurityErrorKind::Certificate);
    error.to_string()
}

fn expired(mut params: rcgen::CertificateParams) -> rcgen::CertificateParams {
    params.not_after = date_time_ymd(2021, 3, 4);
    params
}

#[tokio::test(start_paused = true)]
async fn a_wrong_name_is_shown_beside_the_right_ones() {
    let rig = Rig::new();
    let identity = rig.ca.issue(named("broker", &["other.test", "127.9.9.9"]));
    assert_says(
        refusal(&rig, identity, &[]).await,
        &[r#""CN=broker" is valid for other.test, 127.9.9.9, not for kafka.test"#],
    );
}

#[tokio::test(start_paused = true)]
async fn a_common_name_alone_gets_the_extension_to_add() {
    let rig = Rig::new();
    assert_says(
        refusal(&rig, rig.ca.issue(named("kafka.test", &[])), &[]).await,
        &["(CN) does not count", "subjectAltName=DNS:kafka.test"],
    );
}

#[tokio::test(start_paused = true)]
async fn a_date_out_of_range_is_shown_beside_the_clock() {
    let rig = Rig::new();
    assert_says(
        refusal(&rig, rig.ca.issue(expired(named("broker", &HOSTS))), &[]).await,
        &[r#""CN=broker" expired on 2021-03-04 00:00 UTC"#, "clock"],
    );

    let mut early = named("broker", &HOSTS);
    early.not_before = date_time_ymd(3000, 1, 2);
    assert_says(
        refusal(&rig, rig.ca.issue(early), &[]).await,
        &["is not valid until 3000-01-02", "clock"],
    );

    let team = rig.ca.intermediate(expired(named("Team CA", &[])));
    let mut identity = team.issue(named("broker", &HOSTS));
    identity.chain += &team.pem();
    assert_says(
        refusal(&rig, identity, &[]).await,
        &["an intermediate CA that expired on 2021-03-04"],
    );
}

#[tokio::test(start_paused = true)]
async fn an_unknown_ca_is_named_with_the_store_that_lacks_it() {
    let rig = Rig::new();
    let from = |ca| Ca::new(ca).issue(named("broker", &HOSTS));
    assert_says(
        refusal(&rig, from("Other CA"), &[]).await,
        &[r#"the CA "CN=Other CA", which is not in"#, "ca.pem"],
    );
    assert_says(
        refusal(&rig, from("Test CA"), &[]).await,
        &[r#"another CA that is also named "CN=Test CA""#],
    );
}

#[tokio::test(start_paused = true)]
async fn a_certificate_of_the_wrong_sort_says_how_to_reissue_it() {
    let rig = Rig::new();
    let mut for_clients = named("broker", &HOSTS);
    for_clients.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let version_1 = std::fs::read_to_string(store("version1.pem")).unwrap();
    let version_1 = Identity {
        chain: version_1.clone(),
        key: version_1,
    };
    for (identity, expected) in [
        (rig.ca.issue(for_clients), "extendedKeyUsage=serverAuth"),
        (rig.ca.issue(Ca::marked(named("b", &HOSTS))), "CA:FALSE"),
        (version_1, "is X.509 version 1"),
    ] {
        assert_says(refusal(&rig, identity, &[]).await, &[expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_self_signed_certificate_works_once_listed_if_its_name_and_date_are_right() {
    let rig = Rig::new();
    let sign = |params| Identity::self_signed(Ca::marked(params));
    let good = sign(named("broker", &HOSTS));
    let message = refusal(&rig, good.clone(), &[]).await;
    assert_says(message, &["is self-signed, and is not in"]);

    let misnamed = sign(named("misnamed", &["other.test"]));
    let stale = sign(expired(named("stale", &HOSTS)));
    let all = [&*good.chain, &misnamed.chain, &stale.chain].concat();
    let listed = [("ssl.truststore.location", &*rig.file("listed.pem", all))];
    assert_says(refusal(&rig, misnamed, &listed).await, &["not for kafka"]);
    assert_says(refusal(&rig, stale, &listed).await, &["expired on"]);
    rig.serve(Server::new(good));
    rig.connect(rig.tls(&listed)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_copied_certificate_is_no_use_without_its_key() {
    for version in rustls::ALL_VERSIONS {
        let rig = Rig::new();
        let issue = || rig.ca.issue(named("broker", &HOSTS));
        let (chain, key) = (issue().chain, issue().key);
        rig.serve(Server::new(Identity { chain, key }).only(version));
        assert_says(rig.failure(rig.tls(&[])).await, &["does not verify"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_name_is_checked_and_sent_but_never_the_dialled_ip() {
    let rig = Rig::new();
    let listener = rig.serve(rig.server());
    let client = rig.connect(rig.tls(&[])).await.unwrap();
    dial_again(&client).await.unwrap();
    assert_eq!(listener.handshakes()[0].sni.as_deref(), Some(HOSTS[0]));
    assert_eq!(listener.last().sni.as_deref(), Some(HOSTS[1]));

    let [address] = rig.publish([listener.destination()]);
    let ip = address.ip().to_string();
    let for_ip = rig.listener(Server::new(rig.ca.issue(named("broker", &[&ip]))));
    address.lead_to(for_ip.destination());
    assert_says(rig.failure(rig.tls(&[])).await, &["not for kafka.test"]);

    let by_ip = rig.tls(&[("bootstrap.servers", &ip)]);
    rig.connect(by_ip).await.unwrap();
    assert_eq!(for_ip.last().sni, None);
}

#[tokio::test(start_paused = true)]
async fn a_final_dot_and_upper_case_do_not_change_the_name() {
    let rig = Rig::new();
    let listener = rig.serve(rig.server());
    let config = rig.tls(&[("bootstrap.servers", "KAFKA.test.:9092")]);
    rig.connect(config).await.unwrap();
    assert_eq!(listener.last().sni.as_deref(), Some("kafka.test"));
}

#[tokio::test(start_paused = true)]
async fn turning_name_checks_off_is_logged_and_still_checks_the_chain() {
    let rig = Rig::new();
    rig.serve(Server::new(rig.ca.issue(named("no name", &[]))));
    rig.connect(rig.tls(NO_NAME_CHECK)).await.unwrap();
    assert_says(logs::take(), &["WARN", "host name checks are off"]);

    let stranger = Ca::new("Other CA").issue(named("broker", &HOSTS));
    assert_says(refusal(&rig, stranger, NO_NAME_CHECK).await, &["Other CA"]);
    let stale = rig.ca.issue(expired(named("broker", &HOSTS)));
    assert_says(refusal(&rig, stale, NO_NAME_CHECK).await, &["expired"]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_certificate_loses_the_race() {
    let rig = Rig::new();
    let misnamed = rig.ca.issue(named("broker", &["other.test"]));
    let stranger = Ca::new("Other CA").issue(named("broker", &HOSTS));
    let servers = [Server::new(misnamed), Server::new(stranger), rig.server()];
    let [.., good] = rig.publish(servers.map(|server| rig.listener(server).destination()));

    let client = rig.net.client(rig.tls(&[])).build().unwrap();
    let mut events = client.events();
    client.bootstrap().await.unwrap();
    let connected = events.drain().find_map(|event| match event {
        Event::Connected { peer, attempts, .. } => Some((peer.address, outcomes(&attempts))),
        _ => None,
    });
    let expected = vec![Outcome::Tls, Outcome::Tls, Outcome::Connected];
    assert_eq!(connected, Some((good.socket_addr(), expected)));
}

#[tokio::test(start_paused = true)]
async fn a_name_from_a_certificate_cannot_forge_a_log_line() {
    let rig = Rig::new();
    let identity = Ca::new("CA\n\x1b[2JERROR").issue(named("broker\r", &HOSTS));
    let message = refusal(&rig, identity, &[]).await;
    assert!(!message.contains(char::is_control), "{message:?}");
}

#[tokio::test(start_paused = true)]
async fn a_listed_certificate_that_is_no_ca_vouches_only_for_itself() {
    for mark in [rcgen::IsCa::ExplicitNoCa, rcgen::IsCa::NoCa] {
        let rig = Rig::new();
        let impostor = Ca::impostor("some client", mark);
        let mut params = named("broker", &HOSTS);
        params.is_ca = rcgen::IsCa::ExplicitNoCa;
        let pinned = Identity::self_signed(params);
        let file = rig.file("listed.pem", impostor.pem() + &pinned.chain);
        let listed = [("ssl.truststore.location", &*file)];
        let forged = impostor.issue(named("broker", &HOSTS));
        assert_says(refusal(&rig, forged, &listed).await, &["some client"]);
        rig.serve(Server::new(pinned));
        rig.connect(rig.tls(&listed)).await.unwrap();
    }
}

#[tokio::test]
async fn canonical_names_with_tls_get_a_warning() {
    let config = Rig::new().tls(&[(
        "client.dns.lookup",
        "resolve_canonical_bootstrap_servers_only",
    )]);
    assert_says(&config.warnings()[0], &["reverse DNS"]);
}
