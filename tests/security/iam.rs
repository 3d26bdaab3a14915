//! Amazon MSK's logins, through the command, since credentials come from the environment.
//!
//! Every AWS service is a mock on loopback. `tests/kafka/security` compares with AWS's signers.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use redial::protocol::ResponseError;
use redial::protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use redial::testkit::Behavior::Live;
use redial::testkit::{Action, Call, Network, Spy};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::secrets::assert_hidden;
use crate::support::*;

const HOST: &str = "b-1.demo.abc123.c2.kafka.eu-west-1.amazonaws.com";
const JAVA: &str = "sasl.mechanism=AWS_MSK_IAM
    sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler
    sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required";
const KEY: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "ENVKEY"),
    ("AWS_SECRET_ACCESS_KEY", "hush-secret"),
    ("AWS_SESSION_TOKEN", "hush/token="),
];

struct Msk {
    rig: Rig,
    logins: Spy<SaslAuthenticateRequest>,
    refusals: Arc<Mutex<Vec<String>>>,
    aws: Web,
    aws_url: String,
}

/// STS, the container's endpoint and the instance's, each of which gives a key named after it.
fn aws(request: &str) -> (&'static str, String) {
    let key = |id| json!({"Code": "Success", "AccessKeyId": id, "SecretAccessKey": "hush-secret", "Token": "hush-token", "Expiration": "2999-01-01T00:00:00Z"});
    let assumed = |action, id| {
        format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId>\
         <SecretAccessKey>hush-secret</SecretAccessKey><SessionToken>hush-token</SessionToken>\
         <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></{action}Result></{action}Response>"
        )
    };
    let body = match request.split(' ').nth(1).unwrap() {
        "/latest/api/token" => "imds-session".into(),
        "/latest/meta-data/iam/security-credentials/" => "node".into(),
        "/latest/meta-data/iam/security-credentials/node" => key("INSTANCEKEY").to_string(),
        "/container" => key("CONTAINERKEY").to_string(),
        _ if request.contains("forbidden") => {
            let error = "<Error><Code>AccessDenied</Code><Message>not you</Message></Error>";
            return (
                "403 Forbidden",
                format!("<ErrorResponse>{error}</ErrorResponse>"),
            );
        }
        _ if request.contains("WithWebIdentity") => {
            assumed("AssumeRoleWithWebIdentity", "ASIAWEBIDENTITYKEY00")
        }
        _ => assumed("AssumeRole", "ASIAROLEKEY000000000"),
    };
    ("200 OK", body)
}

impl Msk {
    fn new() -> Self {
        let rig = Rig::on(Network::loopback().unwrap(), 1);
        rig.net.dns().alias(HOST, "b1.kafka.test");
        let accept = SaslHandshakeResponse::default();
        (rig.cluster)
            .intercept(move |_: &Call<SaslHandshakeRequest>| Action::Reply(accept.clone()));
        let refusals = Arc::<Mutex<Vec<String>>>::default();
        let reasons = Arc::clone(&refusals);
        (rig.cluster).intercept(move |call: &Call<SaslAuthenticateRequest>| {
            if let Some(reason) = reasons.lock().pop() {
                let refusal = SaslAuthenticateResponse::default()
                    .with_error_code(ResponseError::SaslAuthenticationFailed.code());
                return Action::Reply(refusal.with_error_message(Some(reason.into())));
            }
            let is_json = call.request.auth_bytes.starts_with(b"{");
            let reply = if is_json {
                r#"{"version":"2020_10_22","request-id":"1"}"#
            } else {
                ""
            };
            Action::Reply(SaslAuthenticateResponse::default().with_auth_bytes(reply.into()))
        });
        let aws = Web::new(aws);
        let address = rig.net.address(aws.destination(None), Live).socket_addr();
        Self {
            logins: rig.cluster.spy(),
            rig,
            refusals,
            aws,
            aws_url: format!("http://{address}"),
        }
    }

    fn refuse_next(&self, reason: &str) {
        self.refusals.lock().push(reason.into());
    }

    /// Gives whether it succeeded, and all that it printed, in which there must be no secret.
    async fn run(
        &self,
        args: &[&str],
        settings: &str,
        variables: &[(&str, &str)],
    ) -> (bool, String) {
        let Rig { net, .. } = &self.rig;
        let properties = format!(
            "bootstrap.servers={HOST}:{}\ndns.servers={}\nsecurity.protocol=SASL_PLAINTEXT\n\
             socket.connection.setup.timeout.ms=120000\n{settings}",
            net.port(),
            net.dns().server().unwrap(),
        );
        let output = Command::new(env!("CARGO_BIN_EXE_redial"))
            .args([
                "-vvv",
                "-F",
                &self.rig.file("client.properties", properties),
            ])
            .args(args)
            .env_clear()
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.aws_url)
            .env("AWS_ENDPOINT_URL_STS", &self.aws_url)
            .env("AWS_CONFIG_FILE", self.rig.file("none", ""))
            .env("AWS_SHARED_CREDENTIALS_FILE", self.rig.file("none", ""))
            .envs(variables.iter().copied())
            .output();
        let output = output.await.unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_hidden(&printed, "hush");
        (output.status.success(), printed)
    }

    /// Logs in, and gives the message that did it.
    async fn log_in(&self, settings: &str, variables: &[(&str, &str)]) -> String {
        let (succeeded, printed) = self.run(&["probe"], settings, variables).await;
        assert!(succeeded, "{printed}");
        let login = self.logins.calls().pop().unwrap();
        String::from_utf8(login.request.auth_bytes.to_vec()).unwrap()
    }

    /// The id of the key that signed, and the region.
    async fn signer(&self, settings: &str, variables: &[(&str, &str)]) -> String {
        let payload: Value = serde_json::from_str(&self.log_in(settings, variables).await).unwrap();
        let scope = Vec::from_iter(payload["x-amz-credential"].as_str().unwrap().split('/'));
        format!("{} {}", scope[0], scope[2])
    }

    async fn diagnose(&self, settings: &str, variables: &[(&str, &str)]) -> String {
        let (succeeded, printed) = self
            .run(&["doctor", "--timeout", "300"], settings, variables)
            .await;
        assert!(!succeeded, "{printed}");
        printed
    }
}

#[tokio::test]
async fn the_first_source_in_the_chain_that_is_set_up_signs() {
    let msk = Msk::new();
    let container = format!("{}/container", msk.aws_url);
    let profile =
        "\u{feff}[default]\r\naws_access_key_id = PROFILEKEY\r\naws_secret_access_key = hush\r\n";
    let (profile, token) = (
        msk.rig.file("credentials", profile),
        msk.rig.file("token", "hush-jwt\n"),
    );
    let role = "arn:aws:iam::123456789012:role/pod";
    let mut variables = vec![("AWS_ACCESS_KEY_ID", ""), ("AWS_REGION", "us-east-2")];
    for (added, expected) in [
        (&[][..], "INSTANCEKEY"),
        (
            &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*container)],
            "CONTAINERKEY",
        ),
        (&[("AWS_SHARED_CREDENTIALS_FILE", &profile)], "PROFILEKEY"),
        (
            &[
                ("AWS_WEB_IDENTITY_TOKEN_FILE", &token),
                ("AWS_ROLE_ARN", role),
            ],
            "ASIAWEBIDENTITYKEY00",
        ),
        (&KEY, "ENVKEY"),
    ] {
        variables.extend(added);
        assert_eq!(
            msk.signer(JAVA, &variables).await,
            format!("{expected} eu-west-1")
        );
    }
}

#[tokio::test]
async fn javas_options_choose_a_profile_or_a_role() {
    let msk = Msk::new();
    let key = r#"{"Version":1,"AccessKeyId":"PROCESSKEY","SecretAccessKey":"hush"}"#;
    let profiles = format!(
        "[profile a]\naws_access_key_id=PROFILEKEY\naws_secret_access_key=hush\n\
         [profile role]\nrole_arn=arn:aws:iam::123456789012:role/app\nsource_profile=a\nregion=us-west-2\n\
         [profile b]\ncredential_process=/bin/cat {}\n",
        msk.rig.file("key.json", key)
    );
    let profiles = msk.rig.file("config", profiles);
    let variables = [&KEY[..], &[("AWS_CONFIG_FILE", &profiles)]].concat();
    let role = r#"awsRoleArn="arn:aws:iam::123456789012:role/app" awsRoleExternalId=outside awsStsRegion=us-west-2"#;
    let own_key = format!("{role} awsRoleAccessKeyId=OWNKEY awsRoleSecretAccessKey=hush");
    for (options, expected, asked_by) in [
        ("awsProfileName=a", "PROFILEKEY", None),
        ("awsProfileName=b", "PROCESSKEY", None),
        (role, "ASIAROLEKEY000000000", Some("Credential=ENVKEY/")),
        (&own_key, "ASIAROLEKEY000000000", Some("Credential=OWNKEY/")),
    ] {
        let signer = msk.signer(&format!("{JAVA} {options};"), &variables).await;
        assert_eq!(signer, format!("{expected} eu-west-1"));
        match asked_by {
            Some(key) => assert_says(
                msk.aws.requests().pop().unwrap(),
                &[key, "/us-west-2/sts/", "ExternalId=outside"],
            ),
            None => assert!(msk.aws.requests().is_empty()),
        }
    }
    let findings = msk
        .diagnose(&format!("{JAVA} awsProfileName=c;"), &variables)
        .await;
    assert_says(findings, &["the AWS profile c has no credentials"]);
    // STS is then reached by name, which the test's name server doesn't know.
    let variables = [
        &variables[..],
        &[("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")],
    ]
    .concat();
    let findings = msk
        .diagnose(&format!("{JAVA} awsProfileName=role;"), &variables)
        .await;
    assert_says(findings, &["sts.us-west-2.amazonaws.com: no such name"]);
}

#[tokio::test]
async fn a_profiles_role_is_assumed_with_the_key_of_its_own_source() {
    let msk = Msk::new();
    for (source, key) in [
        ("source_profile=a", "PROFILEKEY"),
        ("credential_source=Environment", "ENVKEY"),
        ("credential_source=Ec2InstanceMetadata", "INSTANCEKEY"),
    ] {
        let profiles = format!(
            "[profile a]\naws_access_key_id=PROFILEKEY\naws_secret_access_key=hush\n\
             [profile role]\nrole_arn=arn:aws:iam::123456789012:role/app\nregion=us-west-2\n{source}"
        );
        let profiles = msk.rig.file("config", profiles);
        let variables = [&KEY[..], &[("AWS_CONFIG_FILE", &profiles)]].concat();
        let settings = format!("{JAVA} awsProfileName=role;");
        let signer = msk.signer(&settings, &variables).await;
        assert_eq!(signer, "ASIAROLEKEY000000000 eu-west-1", "{source}");
        assert_says(
            msk.aws.requests().pop().unwrap(),
            &[
                &format!("Credential={key}/"),
                "host: sts.us-west-2.amazonaws.com\r\n",
            ],
        );
    }
}

#[tokio::test]
async fn a_misspelt_profile_is_not_passed_over_for_the_instances_role() {
    let msk = Msk::new();
    let profiles = msk.rig.file("config", "[profile prod]\nregion=us-west-2\n");
    let named = |name| [("AWS_CONFIG_FILE", &*profiles), ("AWS_PROFILE", name)];
    let findings = msk.diagnose(JAVA, &named("prdo")).await;
    assert_says(findings, &["the AWS profile prdo has no credentials"]);
    assert!(msk.aws.requests().is_empty());
    for name in ["prod", "default"] {
        assert_eq!(
            msk.signer(JAVA, &named(name)).await,
            "INSTANCEKEY eu-west-1"
        );
    }
}

#[tokio::test]
async fn a_credential_process_that_prints_too_much_is_cut_off() {
    let msk = Msk::new();
    let output = msk.rig.file("key.json", " ".repeat(2 << 20));
    let profiles = format!("[default]\ncredential_process=/bin/cat {output}\n");
    let profiles = msk.rig.file("config", profiles);
    let findings = msk.diagnose(JAVA, &[("AWS_CONFIG_FILE", &profiles)]).await;
    assert_says(findings, &["it prints over 1 MiB"]);
}

#[tokio::test]
async fn the_region_is_the_setting_or_the_names_or_the_environments() {
    let msk = Msk::new();
    let unnamed = format!(
        "{JAVA}\nbootstrap.servers=kafka.test:{}",
        msk.rig.net.port()
    );
    let in_region = [&KEY[..], &[("AWS_REGION", "us-east-2")]].concat();
    assert_eq!(msk.signer(&unnamed, &in_region).await, "ENVKEY us-east-2");
    let set = format!("{JAVA}\nsasl.aws.region=sa-east-1");
    assert_eq!(msk.signer(&set, &in_region).await, "ENVKEY sa-east-1");
    assert_says(
        msk.diagnose(&unnamed, &KEY).await,
        &["tells no AWS region", "sasl.aws.region"],
    );
}

#[tokio::test]
async fn as_oauthbearer_the_token_is_a_signed_url() {
    let msk = Msk::new();
    let handler = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    let java = format!(
        "sasl.login.callback.handler.class={handler}\nsasl.jaas.config=OAuthBearerLoginModule required;"
    );
    for settings in [&java, "sasl.oauthbearer.method=aws_msk_iam"] {
        let message = msk
            .log_in(&format!("sasl.mechanism=OAUTHBEARER\n{settings}"), &KEY)
            .await;
        let token = message
            .strip_prefix("n,,\x01auth=Bearer ")
            .unwrap()
            .trim_end_matches('\x01');
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        assert!(
            url.starts_with("https://kafka.eu-west-1.amazonaws.com/?Action="),
            "{url}"
        );
    }
}

#[tokio::test]
async fn the_doctor_explains_each_refusal() {
    let msk = Msk::new();
    for (reason, expected) in [
        (
            "[1]: Signature expired: 20200101T000000Z is now earlier than",
            "clock is wrong",
        ),
        (
            "[2]: The security token included in the request is expired",
            "Renew the AWS",
        ),
        ("[3]: Access denied", "Allow kafka-cluster:Connect"),
        (
            "[4]: it should have been hush%2Ftoken%3D or hush/token=",
            "[secret] or [secret]",
        ),
    ] {
        msk.refuse_next(reason);
        assert_says(msk.diagnose(JAVA, &KEY).await, &["sasl-rejected", expected]);
    }
    let expired = [
        &KEY[..],
        &[("AWS_CREDENTIAL_EXPIRATION", "2020-01-01T00:00:00Z")],
    ]
    .concat();
    assert_says(
        msk.diagnose(JAVA, &expired).await,
        &["expired at 2020-01-01"],
    );
    let findings = msk
        .diagnose(JAVA, &[("AWS_EC2_METADATA_DISABLED", "true")])
        .await;
    assert_says(
        findings,
        &["no AWS credentials are found", "get-caller-identity"],
    );
    assert!(msk.aws.requests().is_empty());
}

#[tokio::test]
async fn a_key_with_quotes_or_a_line_break_is_named_and_not_sent() {
    let msk = Msk::new();
    for (spoilt, expected) in [
        (("AWS_ACCESS_KEY_ID", "\"ENVKEY\""), "access key id begins"),
        (
            ("AWS_SECRET_ACCESS_KEY", "hush\n"),
            "secret access key begins",
        ),
        (("AWS_SESSION_TOKEN", "'hush'"), "session token begins"),
    ] {
        let variables = [&KEY[..], &[spoilt]].concat();
        assert_says(msk.diagnose(JAVA, &variables).await, &[expected]);
    }
    assert!(msk.logins.calls().is_empty());
}

#[tokio::test]
async fn a_source_that_fails_is_not_passed_over_for_the_instances_role() {
    let msk = Msk::new();
    let token = msk.rig.file("token", "hush-jwt");
    let role = "arn:aws:iam::123456789012:role/forbidden";
    let variables = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &*token),
        ("AWS_ROLE_ARN", role),
    ];
    assert_says(
        msk.diagnose(JAVA, &variables).await,
        &["the web identity: AccessDenied: not you"],
    );
    assert_eq!(msk.aws.requests().len(), 1);
}

#[tokio::test]
async fn too_many_connects_is_retried_with_the_same_key() {
    let msk = Msk::new();
    msk.rig.cluster.create_topic("orders", 1);
    (0..3).for_each(|_| msk.refuse_next("[1]: Too many connects"));
    let args = ["consume", "-t", "orders", "-e"];
    let (succeeded, printed) = msk.run(&args, JAVA, &[("AWS_REGION", "eu-west-1")]).await;
    assert!(succeeded && msk.logins.calls().len() > 3, "{printed}");
    // A session token, the role's name and its key.
    assert_eq!(msk.aws.requests().len(), 3);
}
