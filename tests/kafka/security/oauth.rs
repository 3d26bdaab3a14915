//! Tokens from an endpoint, which the broker checks against its key set.

mod since_3 {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::time::Duration;

    use base64::prelude::{BASE64_STANDARD, Engine};
    use redial::Client;
    use redial::doctor::Doctor;
    use redial::testkit::Behavior::Live;
    use redial::testkit::Destination;
    use serde_json::json;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use crate::security::{
        PASSWORD, Secured, USER, disconnects, keep_busy, load, properties, sasl, tokens,
    };
    use crate::support::{PATIENCE, java_with};

    const LIFETIME: Duration = Duration::from_secs(8);

    fn identity_provider(lifetime: Duration, issued: Arc<AtomicUsize>) -> Destination {
        Destination::server(move |mut stream| {
            let issued = Arc::clone(&issued);
            async move {
                let mut request = String::new();
                while !request.ends_with("grant_type=client_credentials") {
                    let Ok(byte) = stream.read_u8().await else {
                        return;
                    };
                    request.push(byte.into());
                }
                assert!(request.contains(&BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))));
                issued.fetch_add(1, Relaxed);
                let token = tokens::expiring_in(lifetime.as_secs() as i64 + 1);
                let body =
                    json!({"access_token": token, "expires_in": lifetime.as_secs()}).to_string();
                let reply = format!(
                    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
                let _ = stream.write_all(reply.as_bytes()).await;
            }
        })
    }

    fn settings(url: &str) -> String {
        let module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule";
        sasl("OAUTHBEARER", "unused")
            + &format!(
                "sasl.oauthbearer.token.endpoint.url={url}\n\
                 sasl.jaas.config={module} required clientId=\"{USER}\" clientSecret=\"{PASSWORD}\";\n"
            )
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn sessions_outlive_their_tokens_under_load() {
        let (kafka, topic) = (&Secured::shared().await.kafka, "security-oauth");
        kafka.create_topic(topic, 1).await;
        let (front, issued) = (kafka.front("LOGIN", [Live]), Arc::default());
        let endpoint = front
            .network()
            .address(identity_provider(LIFETIME, Arc::clone(&issued)), Live);
        let file = properties(
            &front,
            &settings(&format!("http://{}/token", endpoint.socket_addr())),
        );
        let client = Client::new(load(&front, &file)).unwrap();
        let records = keep_busy(&client, topic, 2 * LIFETIME, disconnects(&client)).await;
        println!("{records} records under {} tokens", issued.load(Relaxed));
        assert!(issued.load(Relaxed) >= 3);
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn the_same_file_serves_javas_client() {
        let kafka = &Secured::shared().await.kafka;
        let front = kafka.front("LOGIN", [Live]);
        let endpoint = front
            .network()
            .address(identity_provider(PATIENCE, Arc::default()), Live);
        let url = format!("http://{}/token", endpoint.socket_addr());
        let file = properties(&front, &settings(&url));
        Client::connect(load(&front, &file)).await.unwrap();
        let allowed = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={url}");
        let server = format!("b1.kafka.test:{}", kafka.address(1, "LOGIN").port());
        let java = java_with(&[allowed], "org.apache.kafka.tools.ClusterTool")
            .args([
                "cluster-id",
                "--bootstrap-server",
                &server,
                "--command-config",
            ])
            .args([file.path()]);
        assert!(java.run().await.contains(&kafka.cluster_id().await));
    }

    #[tokio::test]
    #[ignore = "needs Kafka: tests/kafka/run"]
    async fn the_doctor_says_that_a_refused_token_has_expired() {
        let secured = Secured::shared().await;
        let front = secured.kafka.front("LOGIN", [Live]);
        let file = properties(&front, &sasl("OAUTHBEARER", &secured.file("expired-token")));
        let report = Doctor::new(load(&front, &file))
            .time_limit(PATIENCE)
            .run()
            .await
            .unwrap();
        let finding = &report.findings[0];
        assert!(
            finding.message.contains("it expired") && finding.fix.contains("Renew"),
            "{finding:?}"
        );
    }
}
