//! The settings that give certificates and keys. What is in a store is tested in `security`.

use redial::config::Material;

use crate::{assert_mentions, error_of, load, warning_of};

const TLS: &str = "security.protocol=SSL\n";

#[test]
fn a_store_needs_no_type_and_no_password_and_a_wrong_type_does_no_harm() {
    for store_type in ["", "ssl.truststore.type=JKS", "ssl.truststore.type=pkcs12"] {
        let security = load(format!(
            "{TLS}ssl.truststore.location=/p12.jks\n{store_type}"
        ))
        .security;
        assert_eq!(
            security.ssl_truststore,
            Some(Material::File("/p12.jks".into()))
        );
        assert_eq!(security.ssl_truststore_password, None);
    }
}

#[test]
fn inline_pem_is_taken_on_one_line_or_several() {
    for content in [
        format!("{TLS}ssl.truststore.certificates=-----BEGIN X----- AAAA -----END X-----"),
        format!(
            "{TLS}ssl.truststore.certificates=-----BEGIN X----- \\\n AAAA \\\n -----END X-----"
        ),
        format!(r"{TLS}ssl.ca.pem=-----BEGIN X-----\nAAAA\n-----END X-----"),
        format!("{TLS}ssl.ca.location=-----BEGIN X----- AAAA -----END X-----"),
        "KAFKA_SECURITY_PROTOCOL=SSL\nKAFKA_SSL_CA_PEM=-----BEGIN X-----\\nAAAA\\n-----END X-----"
            .into(),
    ] {
        let Some(Material::Inline(pem)) = load(&content).security.ssl_truststore else {
            panic!("not inline: {content}");
        };
        assert_eq!(
            pem.expose().replace('\n', " "),
            "-----BEGIN X----- AAAA -----END X-----"
        );
    }
    assert_mentions(
        &error_of("ssl.ca.pem=/ca.pem"),
        &["ssl.ca.pem", "-----BEGIN"],
    );
}

#[test]
fn a_blank_inline_store_leaves_the_file_in_force() {
    let config = load(format!(
        "{TLS}ssl.truststore.location=/ca\nssl.truststore.certificates="
    ));
    assert_eq!(
        config.security.ssl_truststore,
        Some(Material::File("/ca".into()))
    );
}

#[test]
fn name_checks_are_turned_off_only_in_so_many_words() {
    let name = "ssl.endpoint.identification.algorithm";
    for (written, checks) in [("", false), ("none", false), ("HTTPS", true)] {
        assert_eq!(
            load(format!("{name}={written}"))
                .security
                .ssl_verify_hostname,
            checks
        );
    }
    assert_mentions(&error_of(format!("{name}=http")), &[name, "`https`"]);
}

#[test]
fn a_store_that_the_protocol_leaves_unused_gets_a_warning() {
    assert_mentions(
        &warning_of("ssl.ca.location=/ca"),
        &["is for TLS", "PLAINTEXT"],
    );
}
