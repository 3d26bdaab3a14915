//! Settings for logins whose credentials come from another service.

use std::path::PathBuf;

use super::{Config, Material, SaslMechanism, Secret, TokenEndpoint, TokenMethod};

/// Where OAUTHBEARER tokens come from, if not from a file or a provider.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OAuthConfig {
    /// How a token is got.
    pub method: TokenMethod,
    /// Where to ask for one, with the client credentials grant. It goes before a token file.
    pub token_endpoint: Option<TokenEndpoint>,
    /// The client's name at the endpoint.
    pub client_id: Option<String>,
    /// The client's password there.
    pub client_secret: Option<Secret>,
    /// The scopes to ask for, with spaces between them.
    pub scope: Option<String>,
    /// Whether the id and the secret are form-encoded in the `Authorization` header.
    pub header_urlencode: bool,
    /// The certificate authorities to trust for HTTPS. `None` trusts the system's.
    pub https_ca: Option<Material>,
    /// The password of that store.
    pub https_ca_password: Option<Secret>,
}

impl Default for OAuthConfig {
    fn default() -> Self {
        Self {
            method: TokenMethod::Default,
            token_endpoint: None,
            client_id: None,
            client_secret: None,
            scope: None,
            header_urlencode: false,
            https_ca: None,
            https_ca_password: None,
        }
    }
}

/// Whom to log in to Amazon MSK as. With nothing set, AWS's usual credential chain decides.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AwsConfig {
    /// The cluster's region, where its brokers' names don't tell it.
    pub region: Option<String>,
    /// The profile in AWS's shared files to take credentials from.
    pub profile: Option<String>,
    /// A role to assume.
    pub role_arn: Option<String>,
    /// The name of the session in that role.
    pub role_session_name: Option<String>,
    /// The external id that the role asks for.
    pub role_external_id: Option<String>,
    /// The region of the STS endpoint that grants the role. `None` uses the global one.
    pub sts_region: Option<String>,
    /// The id of the key to assume the role with, in place of the chain's.
    pub role_access_key_id: Option<Secret>,
    /// That key's secret.
    pub role_secret_access_key: Option<Secret>,
    /// That key's session token.
    pub role_session_token: Option<Secret>,
}

/// Settings for Kerberos. Realms and KDCs come from the system's `krb5.conf`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KerberosConfig {
    /// The first part of the brokers' principals. `None` is `kafka`.
    pub service_name: Option<String>,
    /// The client's principal. `None` takes that of the ticket cache.
    pub principal: Option<String>,
    /// A keytab to get tickets with. `None` leaves the ticket cache to others to fill.
    pub keytab: Option<PathBuf>,
    /// The cache that a JAAS line names. Only the environment can choose one, so it is only checked.
    pub(crate) ticket_cache: Option<String>,
}

impl Config {
    /// The mechanism in force. Files for Kerberos often leave it out, as it is other clients' default.
    pub(crate) fn sasl_mechanism(&self) -> SaslMechanism {
        let security = &self.security;
        let is_open = security.sasl_mechanism == SaslMechanism::Plain
            && security.sasl_username.is_none()
            && !self.provenance.has_mechanism;
        let names_kerberos = security.kerberos != KerberosConfig::default()
            || self.provenance.login_module == Some(super::jaas::LoginModule::Kerberos);
        if is_open && names_kerberos {
            SaslMechanism::Gssapi
        } else {
            security.sasl_mechanism
        }
    }

    /// Whether logins are signed with AWS credentials, under either mechanism.
    pub(crate) fn uses_iam(&self) -> bool {
        match self.sasl_mechanism() {
            SaslMechanism::OAuthBearer => self.security.oauth.method == TokenMethod::AwsMskIam,
            other => other == SaslMechanism::AwsMskIam,
        }
    }

    /// Whether a peer could use a login to pose as this client.
    pub(crate) fn reveals_secret(&self) -> bool {
        use SaslMechanism::{Gssapi, ScramSha256, ScramSha512};
        !matches!(self.sasl_mechanism(), ScramSha256 | ScramSha512 | Gssapi)
    }

    /// The Cargo feature that the login needs and this build lacks, with the setting that needs it.
    pub(crate) fn missing_feature(&self) -> Option<(&'static str, String)> {
        let oauth = &self.security.oauth;
        let iam = |setting| (setting, "msk-iam", cfg!(feature = "msk-iam"));
        let (setting, feature, is_built) = match self.sasl_mechanism() {
            SaslMechanism::Gssapi => ("sasl.mechanism", "kerberos", cfg!(feature = "kerberos")),
            SaslMechanism::AwsMskIam => iam("sasl.mechanism"),
            SaslMechanism::OAuthBearer if self.uses_iam() => iam("sasl.oauthbearer.method"),
            SaslMechanism::OAuthBearer if oauth.token_endpoint.is_some() => {
                let setting = "sasl.oauthbearer.token.endpoint.url";
                (setting, "oauth", cfg!(feature = "oauth"))
            }
            _ => return None,
        };
        let value = self.get(setting)?.value;
        let problem = format!(
            "{value} needs redial's `{feature}` feature, which this build lacks: \
             build it with `--features {feature}`"
        );
        (!is_built && self.security.protocol.uses_sasl()).then_some((setting, problem))
    }
}
