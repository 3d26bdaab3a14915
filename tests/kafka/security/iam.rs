//! Our logins for Amazon MSK beside those of AWS's own signers, for the same key and second.
//!
//! The key is in the environment and the instance metadata service is off, so nothing asks AWS.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use redial::protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use redial::testkit::{Action, Call, Network};
use url::Url;

use crate::support::{Process, Program, aws_signers, eventually};

const REGION: &str = "eu-west-1";
const HOST: &str = "b-1.demo.abc123.c2.kafka.eu-west-1.amazonaws.com";
const AS_TOKEN: &str = "-X sasl.mechanism=OAUTHBEARER -X sasl.oauthbearer.method=aws_msk_iam";

/// All that a payload or a token says, but for who made it.
fn fields(login: &str) -> Option<BTreeMap<String, String>> {
    let mut fields: BTreeMap<_, _> = serde_json::from_str(login).ok().or_else(|| {
        let url = BASE64_URL_SAFE_NO_PAD.decode(login).ok()?;
        let url = Url::parse(str::from_utf8(&url).ok()?).ok()?;
        let place = ("url".into(), url[..url::Position::AfterPath].into());
        Some(url.query_pairs().into_owned().chain([place]).collect())
    })?;
    fields
        .remove("user-agent")
        .or(fields.remove("User-Agent"))?;
    Some(fields)
}

/// Logs in until `signer` has signed in the same second, and expects the two to be the same.
async fn assert_agrees(signer: &mut Process, redial: impl Fn() -> Program, options: &str) {
    let network = Network::loopback().unwrap();
    let cluster = network.cluster(1);
    network.dns().alias(HOST, "b1.kafka.test");
    cluster.intercept(|_: &Call<SaslHandshakeRequest>| {
        Action::Reply(SaslHandshakeResponse::default())
    });
    cluster.intercept(|_: &Call<SaslAuthenticateRequest>| {
        Action::Reply(SaslAuthenticateResponse::default())
    });
    let logins = cluster.spy::<SaslAuthenticateRequest>();
    let (port, dns) = (network.port(), network.dns().server().unwrap());
    let args = format!(
        "probe -b {HOST}:{port} -X dns.servers={dns} -X security.protocol=SASL_PLAINTEXT {options}"
    );
    let same_second = async || {
        assert_eq!(signer.exit_status(), None, "the signer exited");
        redial().args(args.split(' ')).run().await;
        let login = logins.calls().pop()?.request.auth_bytes.clone();
        let login = str::from_utf8(&login)
            .unwrap()
            .trim_start_matches("n,,\x01auth=Bearer ");
        let ours = fields(login.trim_end_matches('\x01')).unwrap();
        // Java's signer reads the clock twice, so its lifetime may be a second short.
        let times = ["x-amz-date", "X-Amz-Date", "x-amz-expires", "X-Amz-Expires"];
        let is_alike =
            |it: &BTreeMap<_, _>| times.iter().all(|name| it.get(*name) == ours.get(*name));
        let theirs = signer.stdout().lines().filter_map(fields).find(is_alike)?;
        Some((ours, theirs))
    };
    let (ours, theirs) = eventually("a signature of the same second", same_second).await;
    assert_eq!(ours, theirs);
    println!("{ours:?}");
}

#[tokio::test]
#[ignore = "needs AWS's signers: tests/kafka/run"]
async fn payloads_and_tokens_are_those_of_awss_signers() {
    for session_token in [None, Some("IQoJ/b3+a b~c*d==")] {
        let with_key = |program: Program| {
            let program = program
                .without_variables()
                .env("AWS_EC2_METADATA_DISABLED", "true")
                .env("AWS_CONFIG_FILE", "/dev/null")
                .env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
                .env("AWS_ACCESS_KEY_ID", "AKIDTHROWAWAY")
                .env("AWS_SECRET_ACCESS_KEY", "a/throwaway+secret");
            session_token
                .iter()
                .fold(program, |it, token| it.env("AWS_SESSION_TOKEN", token))
        };
        let redial = || with_key(Program::new(env!("CARGO_BIN_EXE_redial")));
        let (java, python) = aws_signers();
        let mut java = with_key(java)
            .env("AWS_REGION", REGION)
            .args([HOST])
            .spawn();
        assert_agrees(&mut java, redial, "-X sasl.mechanism=AWS_MSK_IAM").await;
        assert_agrees(&mut java, redial, AS_TOKEN).await;
        drop(java);
        assert_agrees(
            &mut with_key(python).args([REGION]).spawn(),
            redial,
            AS_TOKEN,
        )
        .await;
    }
}
