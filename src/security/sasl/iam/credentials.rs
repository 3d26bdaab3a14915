//! AWS's credential chain, in the order of its Java library for MSK.
//!
//! The first source that is set up decides. Going on past one that fails would log in as someone
//! else, such as the node under a pod, and hide why.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    DefaultCredentialProvider, ECSCredentialProvider, EnvCredentialProvider,
    IMDSv2CredentialProvider, ProcessCredentialProvider, Profile, RequestSigner, SharedConfig,
    StaticCredentialProvider,
};
use reqsign_core::{Context, ProvideCredential, Signer};

use super::system::{self, LastFailure};
use super::{FIX_CLOCK, FIX_EXPIRED};
use crate::config::{AwsConfig, Secret};
use crate::security::error::{excerpt, with_sources};
use crate::security::http::Http;
use crate::security::sasl::hide;
use crate::security::sasl::renewal::Issuer;
use crate::security::{SecurityError, SecurityErrorKind};

/// A key that never expires is read again in time, since its file may have been replaced.
const UNDATED_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// The region that the global STS endpoint takes signatures for.
const GLOBAL_STS_REGION: &str = "us-east-1";

pub(super) struct Identity {
    pub key: Credential,
    /// That of the environment or the profile.
    pub usual_region: Option<String>,
}

pub(super) struct Chain {
    config: AwsConfig,
    pub context: Context,
    last_failure: LastFailure,
    shared: SharedConfig,
}

type Found = Result<Option<Credential>, SecurityError>;

impl Chain {
    pub fn new(config: &AwsConfig, http: Http) -> Result<Self, SecurityError> {
        if config.role_access_key_id.is_some() != config.role_secret_access_key.is_some() {
            return Err(SecurityError::settings(
                "sasl.aws.role.access.key.id and sasl.aws.role.secret.access.key need each other",
            ));
        }
        let last_failure = LastFailure::default();
        Ok(Self {
            config: config.clone(),
            context: system::context(http, Arc::clone(&last_failure)),
            last_failure,
            shared: (config.profile.iter()).fold(SharedConfig::new(), SharedConfig::with_profile),
        })
    }

    async fn key(&self) -> Result<Credential, SecurityError> {
        let found = match (&self.config.profile, &self.config.role_arn) {
            (Some(_), _) => self.of_profile().await?,
            (None, Some(role)) => self.of_role(role).await?,
            (None, None) => self.ambient().await?,
        };
        found.ok_or_else(|| {
            missing(
                "no AWS credentials are found in the environment, a web identity, a profile, \
                 the container or the instance"
                    .into(),
            )
        })
    }

    async fn ambient(&self) -> Found {
        let web_identity = AssumeRoleWithWebIdentityCredentialProvider::new();
        let mut found = self.ask("the environment", EnvCredentialProvider).await?;
        if found.is_none()
            && self
                .context
                .env_var("AWS_WEB_IDENTITY_TOKEN_FILE")
                .is_some()
        {
            found = self.ask("the web identity", web_identity).await?;
        }
        if found.is_none() {
            found = self.of_profile().await?;
        }
        if found.is_none() {
            found = self
                .ask("the container", ECSCredentialProvider::new())
                .await?;
        }
        if found.is_none() {
            let last = "the instance metadata service, the last place to look";
            found = self.ask(last, IMDSv2CredentialProvider::new()).await?;
        }
        Ok(found)
    }

    async fn of_profile(&self) -> Found {
        let profile = self.shared.load(&self.context).await;
        let profile = profile.map_err(|error| self.failed("the shared files", &error, &[]))?;
        match self.key_in(&profile).await? {
            None if self.is_insisted_on(&profile) => Err(missing(format!(
                "the AWS profile {} has no credentials",
                profile.name()
            ))),
            found => Ok(found),
        }
    }

    async fn key_in(&self, profile: &Profile) -> Found {
        let (name, source) = (profile.name(), &format!("the profile {}", profile.name()));
        let keys = [
            "role_arn",
            "aws_access_key_id",
            "sso_session",
            "sso_start_url",
        ];
        if keys.iter().any(|key| profile.get(key).is_some()) {
            let mut chain = DefaultCredentialProvider::builder().with_profile(name);
            // Only a role may name the environment or the machine as its source. A key in the
            // environment would go before the role, unless it is that source.
            if profile.get("credential_source") != Some("Environment") {
                chain = chain.no_env();
            }
            if profile.get("role_arn").is_none() {
                chain = chain.no_web_identity().no_ecs().no_imds();
            }
            return self.ask(source, chain.build()).await;
        }
        match profile.get("credential_process") {
            Some(command) => {
                self.ask(
                    source,
                    ProcessCredentialProvider::new().with_command(command),
                )
                .await
            }
            None => Ok(None),
        }
    }

    /// `AWS_PROFILE` may name one just for its region. If it has neither, the name is likely a slip.
    fn is_insisted_on(&self, profile: &Profile) -> bool {
        let is_named = self
            .context
            .env_var("AWS_PROFILE")
            .is_some_and(|it| it != "default");
        self.config.profile.is_some() || (is_named && profile.region().is_none())
    }

    async fn of_role(&self, role: &str) -> Found {
        let config = &self.config;
        let text = |it: &Option<Secret>| it.as_ref().map(|it| it.expose().to_owned());
        let (id, secret, token) =
            match text(&config.role_access_key_id).zip(text(&config.role_secret_access_key)) {
                Some((id, secret)) => (id, secret, text(&config.role_session_token)),
                None => match self.ambient().await? {
                    Some(key) => (key.access_key_id, key.secret_access_key, key.session_token),
                    None => return Ok(None),
                },
            };
        let key = StaticCredentialProvider::new(&id, &secret);
        let key = token
            .iter()
            .fold(key, |key, token| key.with_session_token(token));
        let region = config.sts_region.clone().filter(|it| it != "aws-global");
        let sts = RequestSigner::new("sts", region.as_deref().unwrap_or(GLOBAL_STS_REGION));
        let session = config.role_session_name.as_deref().unwrap_or("redial");
        let mut assumed = AssumeRoleCredentialProvider::new(
            role.into(),
            Signer::new(self.context.clone(), key, sts),
        )
        .with_role_session_name(session.into());
        if let Some(id) = &config.role_external_id {
            assumed = assumed.with_external_id(id.clone());
        }
        if let Some(region) = region {
            assumed = assumed.with_region(region).with_regional_sts_endpoint();
        }
        // STS quotes a request whose signature it doubts.
        let secrets = Vec::from_iter(token.map(Secret::new));
        let found = assumed.provide_credential(&self.context).await;
        found.map_err(|error| self.failed(&format!("the role {role}"), &error, &secrets))
    }

    async fn ask(
        &self,
        source: &str,
        provider: impl ProvideCredential<Credential = Credential>,
    ) -> Found {
        let found = provider.provide_credential(&self.context).await;
        let found = found.map_err(|error| self.failed(source, &error, &[]))?;
        // Templates leave variables empty.
        Ok(found.filter(|key| !key.access_key_id.is_empty()))
    }

    fn failed(
        &self,
        source: &str,
        error: &reqsign_core::Error,
        secrets: &[Secret],
    ) -> SecurityError {
        let mut reason = with_sources(error);
        if let Some(cause) = (self.last_failure.lock().take()).filter(|it| !reason.contains(it)) {
            reason = format!("{reason}: {cause}");
        }
        let reason = excerpt(&hide(&reason, secrets, "[secret]"));
        let error = missing(format!(
            "cannot get AWS credentials from {source}: {reason}"
        ));
        if reason.contains("Signature expired") || reason.contains("Signature not yet current") {
            return error.advise(FIX_CLOCK);
        }
        error
    }
}

impl Issuer for Chain {
    type Credential = Identity;

    const CREDENTIAL: &'static str = "key";

    fn name(&self) -> String {
        "the source of AWS credentials".into()
    }

    async fn issue(&self) -> Result<(Identity, Duration), SecurityError> {
        let mut key = self.key().await?;
        key.session_token.take_if(|token| token.is_empty());
        check(&key)?;
        let lifetime = match key.expires_in.take() {
            None => UNDATED_LIFETIME,
            Some(end) => {
                (end.as_system_time().duration_since(SystemTime::now())).map_err(|_| {
                    let message =
                        format!("by this machine's clock, the AWS credentials expired at {end}");
                    SecurityError::new(SecurityErrorKind::Token, message).advise(FIX_EXPIRED)
                })?
            }
        };
        let usual_region = self
            .shared
            .resolve_region(&self.context)
            .await
            .unwrap_or_default();
        Ok((Identity { key, usual_region }, lifetime))
    }
}

/// AWS would only say that it doesn't know the key.
fn check(key: &Credential) -> Result<(), SecurityError> {
    let parts = [
        ("access key id", Some(&key.access_key_id)),
        ("secret access key", Some(&key.secret_access_key)),
        ("session token", key.session_token.as_ref()),
    ];
    let is_stray = |c: char| c.is_whitespace() || matches!(c, '"' | '\'');
    let spoilt =
        (parts.iter()).find(|(_, value)| value.is_some_and(|it| it.trim_matches(is_stray) != it));
    spoilt.map_or(Ok(()), |(part, _)| {
        Err(missing(format!(
            "the AWS {part} begins or ends with a quote, a space or a line break"
        )))
    })
}

fn missing(message: String) -> SecurityError {
    SecurityError::new(SecurityErrorKind::Token, message)
}
