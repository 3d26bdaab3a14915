//! Logins, and the end and renewal of their sessions.

use redial::protocol::ResponseError::{SaslAuthenticationFailed, UnsupportedSaslMechanism};
use redial::protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use redial::testkit::{Cluster, Network};
use tokio::time::sleep;

use crate::script::Wire;
use crate::script::requests::{metadata, text};
use crate::support::{ms, open, ping};

fn guarded(network: &Network) -> Cluster {
    let cluster = network.cluster(1);
    cluster.require_login(|login| match (login.user, login.secret) {
        (Some("alice"), "password") => Ok(Some(ms(5000))),
        (None, "token") => Ok(None),
        _ => Err(format!("{login:?} is unknown")),
    });
    cluster
}

async fn choose(wire: &mut Wire, mechanism: &str) -> i16 {
    let request = SaslHandshakeRequest::default().with_mechanism(text(mechanism));
    wire.call(&request).await.error_code
}

async fn log_in(
    wire: &mut Wire,
    mechanism: &str,
    message: &'static str,
) -> SaslAuthenticateResponse {
    assert_eq!(choose(wire, mechanism).await, 0);
    wire.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
        .await
}

#[tokio::test(start_paused = true)]
async fn a_session_can_be_renewed_and_a_request_after_its_end_closes_the_connection() {
    let network = Network::memory();
    let cluster = guarded(&network);
    let mut wire = open(&network, &cluster.broker(1)).await;
    for _ in 0..2 {
        let reply = log_in(&mut wire, "PLAIN", "\0alice\0password").await;
        assert_eq!((reply.error_code, reply.session_lifetime_ms), (0, 5000));
        sleep(ms(4900)).await;
        ping(&mut wire).await.unwrap();
        sleep(ms(100)).await;
    }
    assert!(ping(&mut wire).await.is_err());
    assert_eq!(cluster.requests_outside_sessions(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_good_login_opens_a_connection_to_requests() {
    let network = Network::memory();
    let cluster = guarded(&network);
    let connect = async || open(&network, &cluster.broker(1)).await;
    assert!(connect().await.exchange(&metadata("t"), 9).await.is_err());
    assert_eq!(
        choose(&mut connect().await, "GSSAPI").await,
        UnsupportedSaslMechanism.code()
    );
    for message in ["\0alice\0hunter2", "alice"] {
        let mut wire = connect().await;
        let reply = log_in(&mut wire, "PLAIN", message).await;
        assert_eq!(reply.error_code, SaslAuthenticationFailed.code());
        assert!(!reply.error_message.unwrap().contains("hunter2"));
        assert!(wire.frame().await.is_err());
    }
    let mut wire = connect().await;
    let reply = log_in(&mut wire, "OAUTHBEARER", "n,,\x01auth=Bearer token\x01\x01").await;
    assert_eq!((reply.error_code, reply.session_lifetime_ms), (0, 0));
    wire.exchange(&metadata("t"), 9).await.unwrap();
}
