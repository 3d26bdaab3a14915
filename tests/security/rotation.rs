//! Files that change while a client runs.

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_new_trust_store_counts_from_the_next_dial() {
    let rig = Rig::new();
    let old = rig.listener(rig.server());
    let [address] = rig.publish([old.destination()]);
    let client = rig.connect(rig.tls(&[])).await.unwrap();
    ask(&client, 1).await.unwrap();

    let next = Ca::new("Next CA");
    rig.file("ca.pem", next.pem());
    ask(&client, 1).await.expect("an open connection stays");
    assert_says(dial_again(&client).await.unwrap_err(), &["CN=Test CA"]);

    let new = rig.listener(Server::new(next.issue(named("broker", &HOSTS))));
    address.lead_to(new.destination());
    dial_again(&client).await.unwrap();
    assert_eq!(new.handshakes().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_pair_changes_only_once_both_halves_have() {
    let rig = Rig::new();
    let listener = rig.serve(rig.server().requiring(rig.ca.pem()));
    let [old, new] = ["old", "new"].map(|name| rig.ca.issue(named(name, &[])));
    let config = rig.tls(&[
        ("ssl.certificate.location", &rig.file("tls.crt", old.chain)),
        ("ssl.key.location", &rig.file("tls.key", old.key)),
    ]);
    let client = rig.connect(config).await.unwrap();
    for (file, content, sent) in [
        ("tls.crt", &new.chain[..100], "CN=old"),
        ("tls.crt", &new.chain, "CN=old"),
        ("tls.key", &new.key, "CN=new"),
    ] {
        rig.file(file, content);
        dial_again(&client).await.unwrap();
        assert_eq!(listener.last().client.as_deref(), Some(sent));
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_file_is_reported_once_and_the_last_good_one_serves() {
    let rig = Rig::new();
    rig.serve(rig.server());
    let client = rig.connect(rig.tls(&[])).await.unwrap();
    std::fs::remove_file(rig.file("ca.pem", "")).unwrap();
    for _ in 0..3 {
        dial_again(&client).await.unwrap();
    }
    let log = logs::take();
    assert_eq!(log.matches("keeping the last good one").count(), 1, "{log}");
}

#[tokio::test(start_paused = true)]
async fn a_new_token_file_counts_from_the_next_login() {
    let rig = Rig::new();
    let sasl = Sasl::require(&rig.cluster);
    let path = rig.file("token", format!("{TOKEN}-1\n"));
    let config = with(
        rig.config(Sasl::BEARER),
        &[("sasl.oauthbearer.token.file", &path)],
    );
    let client = rig.connect(config).await.unwrap();
    rig.file("token", format!("{TOKEN}-2\n"));
    dial_again(&client).await.unwrap();
    let sent = sasl.logins().pop().unwrap().request.auth_bytes;
    assert_eq!(sent, format!("n,,\x01auth=Bearer {TOKEN}-2\x01\x01"));
}
