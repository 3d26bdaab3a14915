//! Tokens from an endpoint. `tests/kafka/security` has a broker that checks their signatures.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use redial::testkit::Address;
use redial::testkit::Behavior::{BlackHoled, Live, Mute, Refusing};
use redial::{Config, ErrorKind};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::secrets::assert_hidden;
use crate::support::*;

const SECRET: &str = "s3cret+/&x";
const LIFETIME: Duration = Duration::from_secs(100);

/// Numbers its tokens from 1.
fn issuer() -> Web {
    let count = AtomicUsize::new(1);
    Web::new(move |_| {
        let token = format!("{TOKEN}-{}", count.fetch_add(1, Relaxed));
        let reply = json!({"access_token": token, "expires_in": LIFETIME.as_secs()});
        ("200 OK", reply.to_string())
    })
}

/// Serves `web` at `id.test`, under a CA of its own.
fn behind(rig: &Rig, web: &Web) -> (Config, Address) {
    let ca = Ca::new("Web CA");
    let tls = Server::new(ca.issue(named("id", &["id.test"]))).acceptor();
    let [address] = rig.net.host("id.test", web.destination(Some(tls)), [Live]);
    let settings = [
        (
            "sasl.oauthbearer.token.endpoint.url",
            "https://id.test:9092/token?key=k3y",
        ),
        ("sasl.oauthbearer.client.id", "app"),
        ("sasl.oauthbearer.client.secret", SECRET),
        ("https.ca.pem", &ca.pem()),
    ];
    (with(rig.config(Sasl::BEARER), &settings), address)
}

fn last_token(sasl: &Sasl) -> String {
    let message = sasl.logins().pop().unwrap().request.auth_bytes.clone();
    let token = str::from_utf8(&message)
        .unwrap()
        .split([' ', '\x01'])
        .nth(2);
    token.unwrap().into()
}

fn jwt(issued_in: i64, expires_in: i64) -> String {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs() as i64;
    let claims = json!({"iat": now + issued_in, "exp": now + expires_in});
    format!(
        "{TOKEN}.{}.sig",
        BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
    )
}

#[tokio::test(start_paused = true)]
async fn the_request_is_the_client_credentials_grant() {
    let (rig, web) = (Rig::new(), issuer());
    Sasl::require(&rig.cluster);
    let (config, _) = behind(&rig, &web);
    let in_url = [
        ("sasl.oauthbearer.client.id", ""),
        ("sasl.oauthbearer.client.secret", ""),
        (
            "sasl.oauthbearer.token.endpoint.url",
            "https://a%20b:c%2F@id.test:9092/token?key=k3y",
        ),
    ];
    for (settings, login) in [
        (&[][..], "app:s3cret+/&x"),
        (
            &[("sasl.oauthbearer.header.urlencode", "true")],
            "app:s3cret%2B%2F%26x",
        ),
        (&in_url, "a b:c/"),
    ] {
        let config = with(config.clone(), &[("sasl.oauthbearer.scope", "read a&b")]);
        rig.connect(with(config, settings)).await.unwrap();
        let request = web.requests().pop().unwrap();
        assert!(
            request.starts_with("POST /token?key=k3y HTTP/1.1\r\n"),
            "{request}"
        );
        assert!(request.ends_with("\r\n\r\ngrant_type=client_credentials&scope=read+a%26b"));
        let basic = format!("authorization: Basic {}\r\n", BASE64_STANDARD.encode(login));
        assert_says(request, &[&basic, "host: id.test:9092\r\n"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_is_renewed_with_no_login_to_ask_for_it_until_the_client_ends() {
    let (rig, web) = (Rig::new(), issuer());
    let sasl = Sasl::require(&rig.cluster);
    let client = rig.connect(behind(&rig, &web).0).await.unwrap();
    sleep(LIFETIME * 2).await;
    assert_eq!(web.requests().len(), 4);
    dial_again(&client).await.unwrap();
    assert_eq!(
        (web.requests().len(), last_token(&sasl)),
        (4, format!("{TOKEN}-4"))
    );
    drop(client);
    sleep(LIFETIME * 2).await;
    assert_eq!(web.requests().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_is_down_costs_nothing_while_the_token_is_valid() {
    for fault in [Refusing, BlackHoled, Mute] {
        let (rig, web) = (Rig::new(), issuer());
        let sasl = Sasl::require(&rig.cluster);
        let (config, address) = behind(&rig, &web);
        let client = rig.connect(config).await.unwrap();
        address.set(fault);
        for _ in 0..95 {
            let began = Instant::now();
            dial_again(&client).await.unwrap();
            assert!(began.elapsed() < Duration::from_millis(20));
            sleep(Duration::from_secs(1)).await;
        }
        assert!((2..=6).contains(&address.dials()), "{}", address.dials());
        assert_says(logs::take(), &["the last token serves until it expires"]);

        sleep(LIFETIME).await;
        let error = dial_again(&client).await.unwrap_err();
        assert!(error.is_retriable(), "{error}");
        address.set(Live);
        dial_again(&client).await.unwrap();
        assert_eq!(last_token(&sasl), format!("{TOKEN}-2"));
        sleep(LIFETIME).await;
        assert_eq!(web.requests().len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn the_endpoints_addresses_are_raced_also_through_a_proxy() {
    let (rig, web) = (Rig::new(), issuer());
    Sasl::require(&rig.cluster);
    let (config, live) = behind(&rig, &web);
    let dead = [BlackHoled, Mute].map(|it| rig.net.address(web.destination(None), it));
    (rig.net.dns()).set("id.test", dead.iter().chain([&live]).map(Address::ip));
    let began = Instant::now();
    rig.connect(config.clone()).await.unwrap();
    assert!(began.elapsed() < Duration::from_millis(300));

    let proxy = Proxy::new(&rig.net);
    rig.net.host("proxy.test", proxy.destination(), [Live]);
    rig.connect(with(config, &[("proxy.url", "socks5://proxy.test:9092")]))
        .await
        .unwrap();
    assert!(
        proxy
            .state
            .lock()
            .targets
            .contains(&live.socket_addr().to_string())
    );
}

#[tokio::test(start_paused = true)]
async fn a_lifetime_is_read_from_a_string_or_from_the_token() {
    for (reply, requests) in [
        (json!({"access_token": TOKEN, "expires_in": "1000"}), 2),
        (json!({"access_token": jwt(0, 1000)}), 2),
        (json!({"id_token": TOKEN}), 4),
        (json!({"access_token": TOKEN, "expires_in": 1e18}), 1),
        (json!({"access_token": TOKEN, "expires_in": 0}), 1),
    ] {
        let (rig, text) = (Rig::new(), reply.to_string());
        Sasl::require(&rig.cluster);
        let web = Web::new(move |_| ("200 OK", text.clone()));
        let config = with(behind(&rig, &web).0, &[("connections.max.idle.ms", "1000")]);
        let _client = rig.connect(config).await.unwrap();
        sleep(Duration::from_secs(700)).await;
        assert_eq!(web.requests().len(), requests, "{reply}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_bad_answer_is_named_asked_for_once_and_shows_no_secret() {
    let echo = json!({"error": "invalid_client", "error_description": format!("{SECRET}\n?")});
    let (is_final, passes) = (ErrorKind::Auth, ErrorKind::Unreachable);
    for (status, body, kind, expected) in [
        (
            "401 No",
            echo.to_string(),
            is_final,
            r"invalid_client: [secret]\n?",
        ),
        (
            "307 Go\r\nLocation: https://id.test:9092/b",
            String::new(),
            passes,
            "redirects (307",
        ),
        ("503 Later", "<html>".into(), passes, "answered 503"),
        (
            "200 OK",
            "<html>".into(),
            passes,
            "no JSON with an access_token",
        ),
        (
            "200 OK",
            r#"{"access_token":"a\u0001b"}"#.into(),
            passes,
            "not printable",
        ),
        ("200 OK", " ".repeat((1 << 20) + 1), passes, "over 1 MiB"),
    ] {
        let rig = Rig::on(redial::testkit::Network::memory(), 3);
        let (sasl, web) = (
            Sasl::require(&rig.cluster),
            Web::new(move |_| (status, body.clone())),
        );
        let (config, _) = behind(&rig, &web);
        let error = rig.failure(config.clone()).await;
        assert_eq!(
            (error.kind(), web.requests().len(), sasl.logins().len()),
            (kind, 1, 0)
        );
        let findings = rig.diagnose(config.clone()).await;
        assert_says(
            &findings,
            &[
                "sasl-rejected",
                "https://id.test:9092/token?[hidden]",
                expected,
            ],
        );
        let printed = format!("{error:?} {findings} {config:?} {}", logs::take());
        assert_hidden(&printed, "s3cret");
        assert_hidden(&printed, "k3y");
    }
}

#[tokio::test(start_paused = true)]
async fn the_doctor_blames_the_endpoint_for_its_silence_and_its_certificate() {
    let (rig, web) = (Rig::new(), issuer());
    Sasl::require(&rig.cluster);
    let (config, address) = behind(&rig, &web);
    let distrustful = with(config.clone(), &[("https.ca.pem", &rig.ca.pem())]);
    assert_says(
        rig.diagnose(distrustful).await,
        &["Web CA", "set https.ca.location"],
    );
    address.set(Mute);
    assert_says(
        rig.diagnose(config).await,
        &["the token endpoint", "gave no answer"],
    );
    assert!(web.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_doctor_tells_an_expired_token_from_a_wrong_clock() {
    let rig = Rig::new();
    Sasl::require(&rig.cluster).refuse_at(&[1]);
    let in_file = |token| {
        let path = rig.file("token", token);
        with(
            rig.config(Sasl::BEARER),
            &[("sasl.oauthbearer.token.file", &path)],
        )
    };
    let findings = rig.diagnose(in_file(jwt(-90_000, -36_000))).await;
    assert_says(
        findings,
        &["it expired 10 hours ago", "Renew the token", "[token]"],
    );
    let findings = rig.diagnose(in_file(jwt(36_000, 90_000))).await;
    assert_says(findings, &["dated 10 hours ahead", "A clock is wrong"]);
    assert_says(
        rig.diagnose(in_file(jwt(0, 3600))).await,
        &["issuer, audience and scope"],
    );

    let reply = json!({"access_token": jwt(-39_600, -36_000), "expires_in": 3600}).to_string();
    let (config, _) = behind(&rig, &Web::new(move |_| ("200 OK", reply.clone())));
    assert_says(
        rig.diagnose(config).await,
        &["it is new, yet", "A clock is wrong"],
    );
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_without_a_secret_fails_the_start() {
    let rig = Rig::new();
    let config = with(
        behind(&rig, &issuer()).0,
        &[("sasl.oauthbearer.client.secret", "")],
    );
    let error = rig.failure(config).await;
    assert_eq!(error.kind(), ErrorKind::Config);
    assert_says(error, &["clientSecret"]);
}
