//! The stores that `stores/make` wrote with OpenSSL and keytool.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use redial::{Config, ErrorKind};

use crate::support::*;

const TRUST: &str = "ssl.truststore.location";
const STORE: &str = "ssl.keystore.location";
const KEY: &str = "ssl.key.location";
const TRUST_PASSWORD: (&str, &str) = ("ssl.truststore.password", "store-secret");
const STORE_PASSWORD: (&str, &str) = ("ssl.keystore.password", "store-secret");
const KEY_PASSWORD: (&str, &str) = ("ssl.key.password", "key-secret");
const CHAIN: (&str, &str) = (STORE, "chain.pem");

fn text(name: &str) -> String {
    fs::read_to_string(store(name)).unwrap()
}

fn server() -> Server {
    let (chain, key) = (text("broker.pem"), text("broker.pem"));
    Server::new(Identity { chain, key })
}

/// Trusts the stores' CA, and takes relative paths from their folder.
fn config(rig: &Rig, settings: Settings) -> Config {
    let mut config = rig.config(&[("security.protocol", "SSL"), (TRUST, &store("ca.pem"))]);
    for &(name, value) in settings {
        let path = name.ends_with("location").then(|| store(value));
        config.set(name, path.as_deref().unwrap_or(value)).unwrap();
    }
    config
}

async fn assert_identifies(rig: &Rig, settings: Settings<'_>) {
    let listener = rig.serve(server().requiring(text("ca.pem")));
    let connected = rig.connect(config(rig, settings)).await;
    connected.unwrap_or_else(|error| panic!("{settings:?}: {error}"));
    assert_eq!(listener.last().client.as_deref(), Some("CN=client"));
}

#[track_caller]
fn assert_unusable(rig: &Rig, settings: Settings, expected: &str) {
    let built = rig.net.client(config(rig, settings)).build();
    let error = built.expect_err(expected);
    assert_eq!(error.kind(), ErrorKind::Config);
    assert_says(error, &[expected]);
}

#[tokio::test(start_paused = true)]
async fn every_trust_store_is_recognised_by_content() {
    let rig = Rig::new();
    rig.serve(server());
    let folder = rig.file("root.pem", text("ca.pem")).replace("root.pem", "");
    let cases: &[Settings] = &[
        &[(TRUST, "ca.pem")],
        &[(TRUST, "ca.der")],
        &[(TRUST, &folder)],
        &[(TRUST, "keytool-trust.jks")],
        &[(TRUST, "keytool-trust.jks"), TRUST_PASSWORD],
        &[(TRUST, "keytool-trust-pkcs12.jks"), TRUST_PASSWORD],
        &[(TRUST, "openssl-trust.p12"), TRUST_PASSWORD],
        &[("ssl.truststore.certificates", &text("ca.pem"))],
    ];
    for settings in cases {
        let connected = rig.connect(config(&rig, settings)).await;
        connected.unwrap_or_else(|error| panic!("{settings:?}: {error}"));
    }
}

#[tokio::test(start_paused = true)]
async fn every_key_store_is_recognised_by_content() {
    let cases: &[Settings] = &[
        &[CHAIN, (KEY, "key.pem")],
        &[CHAIN, (KEY, "key.der")],
        &[CHAIN, (KEY, "key-sec1.pem")],
        &[CHAIN, (KEY, "key-aes.pem"), KEY_PASSWORD],
        &[CHAIN, (KEY, "key-3des.pem"), KEY_PASSWORD],
        &[(STORE, "openssl-client.p12"), STORE_PASSWORD],
        &[(STORE, "openssl-legacy.p12"), STORE_PASSWORD],
        &[(STORE, "openssl-unchecked.p12"), STORE_PASSWORD],
        &[(STORE, "keytool-client.p12"), STORE_PASSWORD],
        &[(STORE, "keytool-client.jks"), STORE_PASSWORD, KEY_PASSWORD],
        &[
            (STORE, "keytool-two-keys.jks"),
            (STORE_PASSWORD.0, "sécrèt"),
        ],
    ];
    for settings in cases {
        assert_identifies(&Rig::new(), settings).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_ec_key_from_keytool_signs_though_it_lacks_its_public_half() {
    let rig = Rig::new();
    let listener = rig.serve(server().requiring(text("keytool-ec.pem")));
    let settings = [(STORE, "keytool-ec.p12"), STORE_PASSWORD];
    rig.connect(config(&rig, &settings)).await.unwrap();
    assert_eq!(listener.last().client.as_deref(), Some("CN=ec"));
}

#[tokio::test(start_paused = true)]
async fn pem_is_read_however_its_lines_were_joined() {
    let rig = Rig::new();
    for newline in ["\n", "\r\n", "\r", " ", "", r"\n", "\n    "] {
        let joined = |name| text(name).replace('\n', newline);
        let (chain, key) = (joined("chain.pem"), joined("key-aes.pem"));
        let inline = [
            ("ssl.keystore.certificate.chain", &*chain),
            ("ssl.keystore.key", &key),
            KEY_PASSWORD,
        ];
        assert_identifies(&rig, &inline).await;
        let file = rig.file("client.pem", chain + &key);
        assert_identifies(&rig, &[(STORE, &file), KEY_PASSWORD]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_or_missing_password_names_its_setting() {
    let rig = Rig::new();
    let check = |base: Settings, setting: &str| {
        let wrong = [base, &[(setting, "wrong")]].concat();
        assert_unusable(&rig, &wrong, &format!("{setting} is wrong"));
        assert_unusable(&rig, base, &format!("{setting} is not set"));
    };
    check(&[(TRUST, "keytool-trust-pkcs12.jks")], TRUST_PASSWORD.0);
    check(&[(STORE, "keytool-client.p12")], STORE_PASSWORD.0);
    check(&[(STORE, "openssl-legacy.p12")], STORE_PASSWORD.0);
    check(&[(STORE, "keytool-client.jks")], KEY_PASSWORD.0);
    check(&[CHAIN, (KEY, "key-aes.pem")], KEY_PASSWORD.0);
    check(&[CHAIN, (KEY, "key-3des.pem")], KEY_PASSWORD.0);

    let jks = [(TRUST, "keytool-trust.jks"), (TRUST_PASSWORD.0, "wrong")];
    assert_unusable(&rig, &jks, ".jks: ssl.truststore.password is wrong");
    let jks = [(STORE, "keytool-client.jks"), STORE_PASSWORD];
    assert_unusable(&rig, &jks, "(which defaults to ssl.keystore.password)");
}

#[tokio::test(start_paused = true)]
async fn a_store_that_cannot_serve_says_why() {
    let rig = Rig::new();
    let many_keys = rig.file("keys.pem", text("key.pem").repeat(101));
    let cases: &[(Settings, &str)] = &[
        (&[(TRUST, "absent.pem")], "absent.pem: No such file"),
        (&[(TRUST, &rig.file("empty", "\n"))], "it is empty"),
        (&[(TRUST, "make")], "it is not PEM, DER, PKCS#12 or JKS"),
        (&[(TRUST, "key.pem")], "no valid X.509 certificate"),
        (&[(TRUST, "keytool-trust.jceks")], "keytool -importkeystore"),
        (&[CHAIN], "set ssl.key.location"),
        (&[(KEY, "key.pem")], "set ssl.keystore.location"),
        (&[(STORE, "key.pem")], "it holds no certificate"),
        (&[CHAIN, (KEY, "broker.pem")], "none of its certificates"),
        (&[CHAIN, (KEY, "key-traditional.pem")], "openssl pkcs8"),
        (&[CHAIN, (KEY, "key-costly.pem")], "1,000,000 iterations"),
        (&[CHAIN, (KEY, &many_keys)], "over the limit of 100 keys"),
        (&[(STORE, "openssl-costly.p12")], "1,000,000 iterations"),
    ];
    for (settings, expected) in cases {
        assert_unusable(&rig, settings, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_sign_is_named_by_its_kind() {
    let rig = Rig::new();
    let keys = text("keys-unsupported.pem");
    let keys: Vec<_> = keys.split_inclusive("KEY-----\n").collect();
    let kinds = [
        "EC on the curve P-521",
        "EC on the curve P-521",
        "EC on the curve secp256k1",
        "EC on a curve that it spells out",
        "Ed448",
        "RSA of 1024 bits",
        "RSA of 1024 bits",
        "RSA-PSS",
        "DSA",
    ];
    assert_eq!(keys.len(), 2 * kinds.len());
    for (key, kind) in keys.chunks(2).zip(kinds) {
        let key = rig.file("key", key.concat());
        let expected = format!("its key is {kind}, which the crypto provider lacks");
        assert_unusable(&rig, &[CHAIN, (KEY, &key)], &expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_binary_store_that_is_cut_anywhere_is_refused() {
    let rig = Rig::new();
    for name in ["keytool-client.jks", "openssl-unchecked.p12"] {
        let whole = fs::read(store(name)).unwrap();
        for length in (8..whole.len()).step_by(7) {
            let cut = rig.file("cut", &whole[..length]);
            let settings = [(STORE, &*cut), STORE_PASSWORD, KEY_PASSWORD];
            assert_unusable(&rig, &settings, "cut short or damaged");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_binary_store_may_end_in_a_newline_but_in_nothing_else() {
    let rig = Rig::new();
    rig.serve(server());
    for name in ["ca.der", "keytool-trust.jks", "openssl-trust.p12"] {
        let ending_in =
            |end: &[u8]| rig.file(name, [&fs::read(store(name)).unwrap(), end].concat());
        let path = ending_in(b"\r\n");
        let connected = rig.connect(config(&rig, &[(TRUST, &path), TRUST_PASSWORD]));
        connected.await.unwrap();
        assert_unusable(&rig, &[(TRUST, &ending_in(b"more")), TRUST_PASSWORD], name);
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_nearly_a_store_says_how_to_get_one() {
    let rig = Rig::new();
    let check = |content: &[u8], advice| {
        assert_unusable(&rig, &[(TRUST, &rig.file("store", content))], advice);
    };
    let read = |name| fs::read(store(name)).unwrap();
    for name in ["ca.der", "keytool-trust.jks", "openssl-trust.p12"] {
        check(BASE64_STANDARD.encode(read(name)).as_bytes(), "base64 -d");
        check(String::from_utf8_lossy(&read(name)).as_bytes(), "as text");
    }
    check(
        BASE64_STANDARD.encode(read("ca.pem")).as_bytes(),
        "base64 -d",
    );
    check(&read("ca.p7b"), "openssl pkcs7 -print_certs -inform der");
    let relabelled = |label| text("ca.pem").replace("CERTIFICATE", label);
    check(
        relabelled("PKCS7").as_bytes(),
        "pkcs7 -print_certs -in FILE",
    );
    check(relabelled("TRUSTED CERTIFICATE").as_bytes(), "openssl x509");
    check(b"version https://git-lfs.github.com/spec/v1\n", "git lfs");
}

#[tokio::test(start_paused = true)]
async fn the_cas_in_a_keys_chain_are_not_trusted() {
    let rig = Rig::new();
    rig.serve(server());
    let trusting = |name| config(&rig, &[(TRUST, name), TRUST_PASSWORD]);
    for name in ["openssl-whole-chain.p12", "keytool-whole-chain.jks"] {
        let error = rig.failure(trusting(name)).await;
        assert_says(error, &["CN=root", "only in a key's chain", "-importcert"]);
    }
    rig.connect(trusting("keytool-both.p12")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_first_certificate_of_a_keys_chain_is_trusted() {
    let rig = Rig::new();
    rig.serve(server());
    for name in ["openssl-broker.p12", "keytool-broker.jks"] {
        let connected = rig.connect(config(&rig, &[(TRUST, name), TRUST_PASSWORD]));
        connected.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_pem_section_that_is_skipped_among_others_gets_a_warning_with_its_conversion() {
    for (label, advice) in [
        ("TRUSTED CERTIFICATE", "openssl x509"),
        ("PKCS7", "openssl pkcs7"),
    ] {
        let rig = Rig::new();
        let odd = text("ca.pem").replace("CERTIFICATE", label);
        let trust = rig.file("trust.pem", text("ca.pem") + &odd);
        let keys = rig.file("keys.pem", odd + &text("chain.pem") + &text("key.pem"));
        assert_identifies(&rig, &[(TRUST, &trust), (STORE, &keys)]).await;
        let log = logs::take();
        let warnings = Vec::from_iter(log.lines().filter(|line| line.contains("WARN")));
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        assert_says(warnings[0], &["trust.pem", label, advice]);
        assert_says(warnings[1], &["keys.pem", label, advice]);
    }
}
