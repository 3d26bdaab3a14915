//! A server that wants a client certificate. TLS 1.3 gives its verdict later than TLS 1.2.

use rcgen::date_time_ymd;
use redial::diagnostics::Outcome;

use crate::support::*;

async fn assert_refused(identity: impl Fn(&Rig) -> Option<Identity>, expected: &[&str]) {
    for version in rustls::ALL_VERSIONS {
        let rig = Rig::new();
        rig.serve(rig.server().requiring(rig.ca.pem()).only(version));
        let mut config = rig.tls(&[]);
        if let Some(identity) = identity(&rig) {
            let path = rig.file("client.pem", identity.pem());
            config = with(config, &[("ssl.keystore.location", &path)]);
        }
        let error = rig.failure(config).await;
        assert_eq!(outcomes(error.attempts()), [Outcome::Tls], "{error}");
        assert_says(error, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_certificate_names_the_setting() {
    let expected = ["wants a client certificate", "set ssl.keystore.location"];
    assert_refused(|_| None, &expected).await;
}

#[tokio::test(start_paused = true)]
async fn an_untrusted_certificate_names_its_issuer() {
    let stranger = |_: &Rig| Some(Ca::new("Other CA").issue(named("app", &[])));
    let expected = [r#"certificate "CN=app""#, r#"its issuer, "CN=Other CA""#];
    assert_refused(stranger, &expected).await;
}

#[tokio::test(start_paused = true)]
async fn an_expired_certificate_gives_its_date() {
    let mut params = named("app", &[]);
    params.not_after = date_time_ymd(2021, 3, 4);
    let expected = [r#"certificate "CN=app""#, "it expired on 2021-03-04"];
    assert_refused(|rig| Some(rig.ca.issue(params.clone())), &expected).await;
}

#[tokio::test(start_paused = true)]
async fn a_chain_out_of_order_is_sent_in_order() {
    for version in rustls::ALL_VERSIONS {
        let rig = Rig::new();
        let listener = rig.serve(rig.server().requiring(rig.ca.pem()).only(version));
        let team = rig.ca.intermediate(named("Team CA", &[]));
        let jumble = rig.ca.pem() + &team.pem() + &team.issue(named("app", &[])).pem();
        let config = rig.tls(&[("ssl.keystore.location", &rig.file("client.pem", jumble))]);
        rig.connect(config).await.unwrap();
        assert_eq!(listener.last().client.as_deref(), Some("CN=app"));
    }
}
