//! `sasl.jaas.config`, as people write it.

use redial::Config;

use crate::{assert_mentions, credentials, error_of, load, value, warning_of};

const SASL: &str = "security.protocol=SASL_SSL\n";
const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";

fn file(line: &str) -> String {
    format!("{SASL}sasl.jaas.config={line}\n")
}

#[test]
fn every_usual_form_is_read() {
    for line in [
        format!(r#"{PLAIN} required username="u" password="p";"#),
        format!("{PLAIN} required username='u' password='p';"),
        format!("{PLAIN} required username=u password=p;"),
        format!("{PLAIN} REQUIRED password = 'p' serviceName='kafka' username = 'u' ;"),
        format!("{PLAIN} required username='u' password='p'"),
        format!("{PLAIN} required \\\n  username=\"u\" \\\r\n  password=\"p\";"),
        format!("{PLAIN} required /* username='x' */ username='u' password='p'; // old"),
        format!("kafkashaded.{PLAIN} required username='u' password='p';"),
    ] {
        assert_eq!(credentials(&load(file(&line))), ("u", "p"), "{line}");
    }
}

#[test]
fn event_hubs_credentials_are_taken_literally() {
    let (user, password) = (
        "$ConnectionString",
        "Endpoint=sb://ns.example/;SharedAccessKey=b=",
    );
    for content in [
        file(&format!(
            r#"{PLAIN} required username="{user}" password="{password}";"#
        )),
        file(&format!(
            "{PLAIN} required username={user} password={password};"
        )),
        format!("{SASL}sasl.username={user}\nsasl.password={password}"),
        format!(
            "KAFKA_SECURITY_PROTOCOL=SASL_SSL\nKAFKA_SASL_USERNAME={user}\nKAFKA_SASL_PASSWORD={password}"
        ),
    ] {
        assert_eq!(credentials(&load(&content)), (user, password), "{content}");
    }
}

#[test]
fn escapes_in_quotes_are_undone() {
    let line = format!(r#"{PLAIN} required username="a\\b" password="\"\101\t;'é";"#);
    let config = Config::default().with("sasl.jaas.config", line).unwrap();
    assert_eq!(credentials(&config), (r"a\b", "\"A\t;'é"));
}

#[test]
fn a_bad_line_says_what_is_wrong() {
    for (line, fault) in [
        (
            format!("{PLAIN} username='u' password='p';"),
            "no `required`",
        ),
        (
            format!("{PLAIN} required username='u'\npassword='p';"),
            "no password",
        ),
        (
            format!("{PLAIN} required username='u' password='p;"),
            "never closed",
        ),
        (
            format!("{PLAIN} required username='u' password='p'q';"),
            "quote inside",
        ),
        (
            format!("{PLAIN} required username=“u” password=“p”;"),
            "curly",
        ),
        (
            format!("{PLAIN} required username=u password=p; {PLAIN} required;"),
            "only one",
        ),
        (
            "software.amazon.msk.auth.iam.IAMLoginModule required;".into(),
            "AWS_MSK_IAM",
        ),
        ("com.example.OwnModule required;".into(), "PlainLoginModule"),
    ] {
        assert_mentions(
            &error_of(file(&line)),
            &["sasl.jaas.config", "settings:2", fault],
        );
    }
}

#[test]
fn a_scram_password_is_never_sent_as_plain_by_default() {
    let scram = file("ScramLoginModule required username=u password=p;");
    assert_mentions(&error_of(&scram), &["sasl.mechanism", "SCRAM-SHA-256"]);
    assert_eq!(
        credentials(&load(scram + "sasl.mechanism=SCRAM-SHA-512")),
        ("u", "p")
    );
}

#[test]
fn extensions_are_taken_from_the_line() {
    let line = file("OAuthBearerLoginModule required extension_pool='a';");
    assert_eq!(
        value(
            &load(line + "sasl.mechanism=OAUTHBEARER"),
            "sasl.extensions"
        ),
        "pool=a"
    );
}

#[test]
fn the_later_of_a_line_and_a_password_wins() {
    let line = file("PlainLoginModule required username=u password=p;");
    assert_eq!(
        credentials(&load(format!("{line}sasl.password=q"))),
        ("u", "q")
    );
    assert_eq!(
        credentials(&load(format!("sasl.password=q\n{line}"))),
        ("u", "p")
    );
}

#[test]
fn credentials_that_the_protocol_leaves_unused_get_a_warning() {
    let warning = warning_of("sasl.jaas.config=PlainLoginModule required username=u password=p;");
    assert_mentions(&warning, &["settings:1", "security.protocol is PLAINTEXT"]);
}

#[test]
fn any_word_may_be_in_quotes() {
    for line in [
        r#"PlainLoginModule required "username"="u" 'password' = "p";"#,
        r#""PlainLoginModule" "required" username=u "password"=p;"#,
    ] {
        let config = load(format!(
            "security.protocol=SASL_SSL\nsasl.jaas.config={line}"
        ));
        assert_eq!(credentials(&config), ("u", "p"), "{line}");
    }
}
