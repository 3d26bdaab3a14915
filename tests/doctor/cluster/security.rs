//! TLS and SASL. `tests/kafka/doctor.rs` shows the same against real listeners.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, KeyPair};
use redial::config::Material;
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    MetadataRequest, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use redial::testkit::{Action, Call, Destination};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::*;

const NAMES: [&str; 2] = ["kafka.test", "b1.kafka.test"];
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Puts TLS before a cluster of one, and gives the settings that trust it.
fn behind_tls(
    network: &Network,
    cluster: &Cluster,
    certified: &[&str],
    lifetime: Duration,
    alerts: bool,
) -> Config {
    let names: Vec<_> = certified.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.not_after = (SystemTime::now() + lifetime).into();
    let key = KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap();
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let server =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key);
    let (acceptor, broker) = (
        TlsAcceptor::from(Arc::new(server.unwrap())),
        cluster.broker(1),
    );
    let listener = Destination::server(move |mut stream| {
        let (acceptor, broker) = (acceptor.clone(), broker.clone());
        async move {
            let first = [stream.read_u8().await.unwrap_or(0)];
            let (reader, writer) = tokio::io::split(stream);
            let stream = tokio::io::join(first.chain(reader), writer);
            if (alerts || first == [0x16])
                && let Ok(stream) = acceptor.accept(stream).await
            {
                broker.serve(stream).await;
            }
        }
    });
    for name in NAMES {
        network.host(name, listener.clone(), [Live]);
    }
    let mut config = using(cluster, "SSL");
    config.security.ssl_truststore = Some(Material::Inline(certificate.pem().into()));
    config
}

fn using(cluster: &Cluster, protocol: &str) -> Config {
    cluster
        .config()
        .with("security.protocol", protocol)
        .unwrap()
}

fn logging_in(cluster: &Cluster, password: &str) -> Config {
    let config = using(cluster, "SASL_PLAINTEXT")
        .with("sasl.mechanism", "PLAIN")
        .unwrap();
    config
        .with("sasl.username", "ann")
        .unwrap()
        .with("sasl.password", password)
        .unwrap()
}

fn accept_password(cluster: &Cluster, password: &'static str) {
    cluster.intercept(|_: &Call<SaslHandshakeRequest>| {
        Action::Reply(SaslHandshakeResponse::default().with_mechanisms(vec!["PLAIN".into()]))
    });
    cluster.intercept(move |call: &Call<SaslAuthenticateRequest>| {
        let is_right = call.request.auth_bytes.ends_with(password.as_bytes());
        let code = if is_right {
            0
        } else {
            ResponseError::SaslAuthenticationFailed.code()
        };
        Action::Reply(SaslAuthenticateResponse::default().with_error_code(code))
    });
}

#[tokio::test(start_paused = true)]
async fn a_tls_listener_is_recognised_whether_it_sends_an_alert_or_just_closes() {
    for alerts in [true, false] {
        let (network, cluster) = cluster(1);
        let trusting = behind_tls(&network, &cluster, &NAMES, 90 * DAY, alerts);
        check(&network, cluster.config())
            .await
            .finds(&["error tls-required"])
            .says("security.protocol=SSL");
        check(&network, trusting).await.finds(&[]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plaintext_listener_is_told_from_a_proxy_that_closes() {
    let (network, cluster) = cluster(1);
    check(&network, using(&cluster, "SSL"))
        .await
        .finds(&["error tls-unexpected"])
        .says("security.protocol=PLAINTEXT");
    network.host("kafka.test", &cluster.broker(1), [Closing]);
    check(&network, using(&cluster, "SSL"))
        .await
        .finds(&["error address-closed"]);
    network.host("kafka.test", &cluster.broker(1), [Http]);
    check(&network, using(&cluster, "SSL"))
        .await
        .finds(&["error not-kafka"]);
}

#[tokio::test(start_paused = true)]
async fn a_password_never_goes_out_in_plaintext_to_find_that_out() {
    let (network, cluster) = cluster(1);
    accept_password(&cluster, "hunter2");
    let logins = cluster.spy::<SaslHandshakeRequest>();
    let config = logging_in(&cluster, "hunter2")
        .with("security.protocol", "SASL_SSL")
        .unwrap();
    check(&network, config)
        .await
        .finds(&["error tls-unexpected"]);
    assert!(logins.calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_certificate_must_be_trusted_and_name_each_broker() {
    let (network, cluster) = cluster(1);
    let trusting = behind_tls(&network, &cluster, &NAMES[..1], 90 * DAY, true);
    check(&network, trusting.clone())
        .await
        .finds(&["error tls-certificate"])
        .says("broker 1");
    let lax = trusting
        .clone()
        .with("ssl.endpoint.identification.algorithm", "")
        .unwrap();
    check(&network, lax).await.finds(&[]);
    behind_tls(&network, &cluster, &NAMES, 90 * DAY, true);
    check(&network, trusting)
        .await
        .finds(&["error tls-certificate"]);
}

#[tokio::test(start_paused = true)]
async fn a_certificate_near_its_end_is_a_warning() {
    let (network, cluster) = cluster(1);
    let lasting = |days| behind_tls(&network, &cluster, &NAMES, days * DAY - DAY / 2, true);
    check(&network, lasting(14))
        .await
        .finds(&["warning tls-expiring"])
        .says("within 14 days");
    check(&network, lasting(15)).await.finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_handshake_is_not_blamed_on_a_certificate() {
    const PROTOCOL_VERSION_ALERT: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 70];
    let (network, cluster) = cluster(1);
    let too_old = Destination::server(|mut stream| async move {
        let _ = stream.write_all(&PROTOCOL_VERSION_ALERT).await;
        let _ = stream.read_to_end(&mut Vec::new()).await;
    });
    network.host("kafka.test", too_old, [Live]);
    check(&network, using(&cluster, "SSL"))
        .await
        .finds(&["error tls-handshake"]);
}

#[tokio::test(start_paused = true)]
async fn closing_after_api_versions_suggests_sasl_unless_the_client_has_logged_in() {
    let (network, cluster) = cluster(1);
    accept_password(&cluster, "hunter2");
    cluster.intercept(|_: &Call<MetadataRequest>| Action::Close);
    check(&network, cluster.config())
        .await
        .finds(&["error sasl-required"])
        .says("SASL_PLAINTEXT");
    check(&network, logging_in(&cluster, "hunter2"))
        .await
        .finds(&["error address-closed"]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_is_rejected_and_not_shown() {
    let (network, cluster) = cluster(1);
    accept_password(&cluster, "hunter2");
    let report = check(&network, logging_in(&cluster, "hunter3")).await;
    assert!(!format!("{:?}", report.finds(&["error sasl-rejected"])).contains("hunter"));
    check(&network, logging_in(&cluster, "hunter2"))
        .await
        .finds(&[]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_without_sasl_is_not_a_rejection() {
    let (network, cluster) = cluster(1);
    let refusal =
        SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code());
    cluster.intercept(move |_: &Call<SaslHandshakeRequest>| Action::Reply(refusal.clone()));
    check(&network, logging_in(&cluster, "hunter2"))
        .await
        .finds(&["error sasl-unexpected"]);
    check(&network, cluster.config()).await.finds(&[]);
}
