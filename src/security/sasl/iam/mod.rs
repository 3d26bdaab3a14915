//! Amazon MSK's IAM login: a request to connect, signed with SigV4 and never sent over HTTP.

mod credentials;
mod system;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::{Request, Uri};
use regex_lite::Regex;
use reqsign_aws_v4::{Credential, EMPTY_STRING_SHA256, PayloadHash, RequestSigner};
use reqsign_core::{Context, SignRequest};
use serde_json::{Map, Value};
use url::form_urlencoded::{self, byte_serialize};

use super::renewal::{Issued, Renewal};
use super::{Refusal, USER_AGENT, bearer, hide};
use crate::config::{Config, SaslMechanism, Secret};
use crate::security::SecurityError;
use crate::security::http::Http;
use crate::tasks::Tasks;
use credentials::{Chain, Identity};

const SERVICE: &str = "kafka-cluster";
const ACTION: &str = "Action=kafka-cluster%3AConnect";
const PAYLOAD_VERSION: &str = "2020_10_22";
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(15 * 60);

const FIX_CLOCK: &str =
    "This machine's clock is wrong, so AWS refuses what it signs. Synchronise it.";
const FIX_EXPIRED: &str = "Renew the AWS credentials. If they are new, check this machine's clock.";
const FIX_POLICY: &str = "Allow kafka-cluster:Connect on this cluster to the identity that `aws sts get-caller-identity` shows, and check the region.";
const FIX_REGION: &str = "Set sasl.aws.region or AWS_REGION.";

/// Words in MSK's refusals, and what to do about each.
const ADVICE: [(&str, &str); 4] = [
    ("Signature expired", FIX_CLOCK),
    ("Signature not yet current", FIX_CLOCK),
    ("expired", FIX_EXPIRED),
    ("Access denied", FIX_POLICY),
];

pub(super) struct Iam {
    identity: Arc<Renewal<Chain>>,
    context: Context,
    region: Option<String>,
    /// Whether the signed request travels as an OAUTHBEARER token, and not as JSON.
    is_bearer: bool,
}

pub(super) struct Exchange {
    identity: Arc<Issued<Identity>>,
    /// What would let a reader log in, should the broker quote it.
    secrets: Vec<Secret>,
    is_bearer: bool,
}

impl Iam {
    pub fn new(config: &Config, http: Http, tasks: &Tasks) -> Result<Self, SecurityError> {
        let aws = &config.security.aws;
        let chain = Chain::new(aws, http)?;
        Ok(Self {
            context: chain.context.clone(),
            identity: Renewal::new(chain, config, tasks),
            region: aws.region.clone(),
            is_bearer: config.sasl_mechanism() == SaslMechanism::OAuthBearer,
        })
    }

    pub async fn start(&self, host: &str) -> Result<(Exchange, String), SecurityError> {
        let identity = self.identity.current().await?;
        let Identity { key, usual_region } = &identity.credential;
        let region = (self.region.clone().or_else(|| region_in(host)))
            .or_else(|| usual_region.clone())
            .ok_or_else(|| {
                let message = format!("the name {host} tells no AWS region, and none is set");
                SecurityError::rejected(message).advise(FIX_REGION)
            })?;
        let host = if self.is_bearer {
            &format!("kafka.{region}.amazonaws.com")
        } else {
            host
        };
        let url = self.presign(host, &region, key).await.map_err(|error| {
            SecurityError::rejected(format!(
                "cannot sign a login for {host} in {region}: {error}"
            ))
        })?;
        let fields = || form_urlencoded::parse(url.query().unwrap_or_default().as_bytes());
        let secret =
            fields().filter(|it| ["X-Amz-Signature", "X-Amz-Security-Token"].contains(&&*it.0));
        let mut secrets =
            Vec::from_iter(secret.flat_map(|(_, it)| [encode(&it).into(), Secret::new(it)]));
        let message = if self.is_bearer {
            let token = format!("{url}&User-Agent={}", encode(USER_AGENT));
            let token = BASE64_URL_SAFE_NO_PAD.encode(token);
            let message = bearer::message(&token, "");
            secrets.push(token.into());
            message
        } else {
            let own = [
                ("version", PAYLOAD_VERSION),
                ("host", host),
                ("user-agent", USER_AGENT),
            ];
            let own = own.map(|(name, value)| (name.to_owned(), value.into()));
            let signed = fields().map(|(name, value)| (name.to_ascii_lowercase(), value.into()));
            Value::Object(Map::from_iter(own.into_iter().chain(signed))).to_string()
        };
        let exchange = Exchange {
            identity,
            secrets,
            is_bearer: self.is_bearer,
        };
        Ok((exchange, message))
    }

    async fn presign(
        &self,
        host: &str,
        region: &str,
        key: &Credential,
    ) -> reqsign_core::Result<Uri> {
        let request = Request::get(format!("https://{host}/?{ACTION}"))
            .extension(PayloadHash::new(EMPTY_STRING_SHA256)?);
        let (mut request, ()) = request.body(())?.into_parts();
        RequestSigner::new(SERVICE, region)
            .sign_request(
                &self.context,
                &mut request,
                Some(key),
                Some(SIGNATURE_LIFETIME),
            )
            .await?;
        Ok(request.uri)
    }
}

impl Exchange {
    /// A broker answers a good payload with a request id, and a good token with nothing.
    pub fn finish(&self, reply: &[u8]) -> Result<(), SecurityError> {
        if !self.is_bearer || reply.is_empty() {
            return Ok(());
        }
        Err(self
            .refused(&String::from_utf8_lossy(reply))
            .into_error("IAM login"))
    }

    /// Has the key looked up again, since it may have been replaced.
    pub fn refused(&self, reason: &str) -> Refusal {
        self.identity.retire();
        let reason = hide(reason, &self.secrets, "[secret]");
        match ADVICE.iter().find(|(words, _)| reason.contains(words)) {
            Some((_, advice)) => {
                Refusal::Explained(Refusal::Bare(reason).into_error("IAM login").advise(advice))
            }
            None => Refusal::Bare(reason),
        }
    }
}

fn encode(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}

/// The last label that is shaped like a region, since a cluster's own name comes earlier.
fn region_in(host: &str) -> Option<String> {
    static REGION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[a-z]{2,4}(-[a-z]{2,4})?-(central|east|west|(north|south)(east|west)?)-\d+$")
            .expect("the pattern is valid")
    });
    let mut labels = host.rsplit('.').map(str::to_ascii_lowercase);
    labels.find(|label| REGION.is_match(label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_the_last_label_of_that_shape() {
        for (host, region) in [
            (
                "b-1.a.x1.c2.kafka.eu-west-1.amazonaws.com",
                Some("eu-west-1"),
            ),
            (
                "b-1.us-east-1.x.kafka.US-GOV-WEST-1.amazonaws.com.",
                Some("us-gov-west-1"),
            ),
            (
                "boot-x.c1.kafka-serverless.ap-southeast-2.api.aws",
                Some("ap-southeast-2"),
            ),
            (
                "b-2.a.x.kafka.cn-north-1.amazonaws.com.cn",
                Some("cn-north-1"),
            ),
            ("kafka.eusc-de-east-1.example", Some("eusc-de-east-1")),
            ("my-kafka-1.example", None),
            ("127.0.0.1", None),
        ] {
            assert_eq!(region_in(host).as_deref(), region, "{host}");
        }
    }
}
