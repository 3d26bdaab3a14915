//! No secret shows in anything that the library can print.

use redial::Config;
use redial::config::syntax::parse_properties;
use redial::config::{Loader, Origin};

use crate::try_load;

const SECRET: &str = "hunter2";

/// Everything that can be printed of a file, with `@@` standing for the secret.
fn assert_hidden(template: &str) {
    let content = template.replace("@@", SECRET);
    let printed = match try_load(&content) {
        Ok(config) => {
            let settings: Vec<_> = config.settings().collect();
            let ignored: Vec<_> = config.without_effect().collect();
            format!(
                "{config:?} {settings:?} {ignored:?} {:?}",
                config.warnings()
            )
        }
        Err(error) => format!("{error} {error:?}"),
    };
    assert!(!printed.contains(SECRET), "{template}\n{printed}");
}

#[test]
fn a_secret_in_its_place_is_hidden() {
    let config = Config::default();
    let secrets: Vec<_> = config
        .settings()
        .filter(|setting| setting.accepts == "a password" || setting.accepts.contains("PEM"))
        .collect();
    assert_eq!(secrets.len(), 13);
    for setting in secrets {
        for name in setting.aliases.iter().chain([&setting.name]) {
            for written in ["@@", "'@@'", "${@@}", r"@@\q", "-----BEGIN X----- @@"] {
                assert_hidden(&format!("{name}={written}"));
            }
        }
    }
}

#[test]
fn no_part_of_a_jaas_line_is_shown_wherever_it_is_cut_or_broken() {
    let line = r#"PlainLoginModule required username="u" password="@@ x @@";"#;
    for cut in (0..=line.len()).filter(|cut| !line[..*cut].ends_with('@')) {
        let (start, end) = line.split_at(cut);
        assert_hidden(&format!("sasl.jaas.config={start}"));
        assert_hidden(&format!("sasl.jaas.config={end}"));
        for slip in ["\n", "\"", ";", "\\"] {
            assert_hidden(&format!("sasl.jaas.config={start}{slip}{end}"));
            assert_hidden(&format!("KAFKA_SASL_JAAS_CONFIG='{start}{slip}{end}'"));
        }
    }
}

#[test]
fn a_secret_out_of_its_place_is_hidden() {
    for template in [
        "sasl.pasword=@@",
        "basic.auth.user.info=user:@@",
        "producer.sasl.jaas.config=PlainLoginModule required password='@@';",
        "bootstrap.servers=SASL_SSL://user:@@@h:9092",
        "bootstrap.servers=Endpoint=sb://ns.example/;SharedAccessKey=@@",
        "sasl.mechanism=PLAIN sasl.password=@@",
        "sasl.password=\n@@",
        "sasl.password=first half\n@@ half",
        "ssl.key.location=-----BEGIN PRIVATE KEY----- @@",
        "ssl.keystore.key=-----BEGIN PRIVATE KEY-----\n@@+/a\n@@==\n-----END PRIVATE KEY-----",
        "sasl.oauthbearer.token.endpoint.url=https://id:@@@id.example",
        "sasl.oauthbearer.token.endpoint.url=http://@@@id.example/?key=@@#@@",
        "sasl.oauthbearer.token.endpoint.url=https://id:@@/@@@id.example",
        "sasl.oauthbearer.token.endpoint.url=https://id:${@@}",
        "sasl.jaas.config=OAuthBearerLoginModule required clientSecret=@@ ssl.truststore.password=@@;",
        "sasl.jaas.config=IAMLoginModule required awsRoleSecretAccessKey=@@ awsRoleSessionToken=@@;",
        "proxy.url=socks5h://@@:@@@bastion",
        "proxy.url=http://user:@@",
        "proxy.url=user:@@@bastion",
        "proxy.uri=http://user:@@@bastion",
        "broker.address.map=a=user:@@@b",
        "sasl.oauthbearer.token.file=eyJhbGciOiJub25lIn0.@@.",
        "ssl.key.location=LS0tLS1CRUdJTi@@",
        "KAFKA_SASL_PASSWORD=\"@@",
        "KAFKA_ACKS=1\nKAFKA_SASL_PASSWORD @@",
    ] {
        assert_hidden(template);
    }
}

#[test]
fn what_is_not_yet_loaded_is_hidden() {
    let loader = Loader::new().property("sasl.password", SECRET, Origin::Code);
    let entries = parse_properties(&format!("sasl.password={SECRET}"));
    assert!(!format!("{loader:?} {entries:?}").contains(SECRET));
}
