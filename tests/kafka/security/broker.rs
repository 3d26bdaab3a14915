//! The one broker of these tests, with a listener for each kind of security.

use std::fs;
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::{MECHANISMS, tokens};
use crate::support::{Kafka, Listener, PATIENCE, scratch_folder};

pub const USER: &str = "ann";
pub const PASSWORD: &str = "c0rrect;horse=";
/// How long a login lasts at the `BRIEF` listener: long enough for a busy broker to grant the next.
pub const BRIEF_SESSION: Duration = Duration::from_secs(10);

const PACKAGE: &str = "org.apache.kafka.common.security";

pub struct Secured {
    pub kafka: Kafka,
    folder: TempDir,
}

impl Secured {
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Secured> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// The path of `token` or `expired-token`.
    pub fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    async fn start() -> Self {
        let folder = scratch_folder();
        let write = |name, content: String| {
            let path = folder.path().join(name).display().to_string();
            fs::write(&path, content).unwrap();
            path
        };
        write("token", tokens::expiring_in(86_400));
        write("expired-token", tokens::expiring_in(-3600));
        let key_set = write("keys.json", tokens::key_set());

        let plain =
            format!(r#"{PACKAGE}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";"#);
        let scram = format!("{PACKAGE}.scram.ScramLoginModule required;");
        let bearer = format!(
            "{PACKAGE}.oauthbearer.OAuthBearerLoginModule required \
             unsecuredLoginStringClaim_sub=broker;"
        );
        let (identity, trusted) = (store_text("broker.pem"), ["ca.pem", "keytool-ec.pem"]);
        let mut builder = Kafka::builder()
            .listener(Listener::new("TLS", "SSL"))
            .listener(Listener::new("MUTUAL", "SSL"))
            .listener(Listener::new("LOGIN", "SASL_SSL"))
            .listener(Listener::new("BRIEF", "SASL_SSL"))
            .property("broker.session.timeout.ms", PATIENCE.as_millis())
            .property("zookeeper.session.timeout.ms", PATIENCE.as_millis())
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.key", &identity)
            .property("ssl.keystore.certificate.chain", &identity)
            .property("ssl.truststore.type", "PEM")
            .property(
                "ssl.truststore.certificates",
                trusted.map(store_text).concat(),
            )
            .property("sasl.enabled.mechanisms", MECHANISMS.join(","))
            .scram_user(USER, PASSWORD);
        for (name, value) in [
            ("mutual.ssl.client.auth", "required"),
            ("login.plain.sasl.jaas.config", &plain),
            ("login.scram-sha-256.sasl.jaas.config", &scram),
            ("login.scram-sha-512.sasl.jaas.config", &scram),
            ("login.oauthbearer.sasl.jaas.config", &bearer),
            // Before Kafka 4, a session ends with its token only if sessions have a limit.
            ("login.oauthbearer.connections.max.reauth.ms", "86400000"),
            ("brief.sasl.enabled.mechanisms", "PLAIN"),
            ("brief.plain.sasl.jaas.config", &plain),
            (
                "brief.plain.connections.max.reauth.ms",
                &BRIEF_SESSION.as_millis().to_string(),
            ),
        ] {
            builder = builder.property(&format!("listener.name.{name}"), value);
        }
        if tokens::are_signed() {
            let handler = "listener.name.login.oauthbearer.sasl.server.callback.handler.class";
            let validator = format!("{PACKAGE}.oauthbearer.OAuthBearerValidatorCallbackHandler");
            builder = builder
                .property(handler, validator)
                .property(
                    "sasl.oauthbearer.jwks.endpoint.url",
                    format!("file:{key_set}"),
                )
                .property("sasl.oauthbearer.expected.audience", tokens::AUDIENCE)
                .property("sasl.oauthbearer.expected.issuer", tokens::ISSUER)
                .jvm_option(tokens::allow(&key_set));
        }
        let kafka = builder.start().await;
        Self { kafka, folder }
    }
}

/// The path of a store that keytool or OpenSSL made.
pub fn store(name: &str) -> String {
    format!(
        "{}/tests/security/stores/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

pub fn store_text(name: &str) -> String {
    fs::read_to_string(store(name)).unwrap()
}
