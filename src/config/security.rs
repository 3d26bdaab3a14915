//! Settings for TLS and SASL.

use std::path::PathBuf;

use super::{
    AwsConfig, KerberosConfig, OAuthConfig, SaslMechanism, Secret, SecurityProtocol, TlsVersion,
};

/// Certificates or keys. The format (PEM, PKCS#12 or JKS) is told from the content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Material {
    /// The content of a file.
    File(PathBuf),
    /// PEM text.
    Inline(Secret),
}

/// Settings for TLS and SASL.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SecurityConfig {
    /// Whether connections use TLS, SASL or both.
    pub protocol: SecurityProtocol,
    /// The certificate authorities to trust. `None` trusts the system's.
    pub ssl_truststore: Option<Material>,
    /// The trust store's password.
    pub ssl_truststore_password: Option<Secret>,
    /// The client's certificate chain, for mutual TLS, and its key unless that is in `ssl_key`.
    pub ssl_keystore: Option<Material>,
    /// The key store's password.
    pub ssl_keystore_password: Option<Secret>,
    /// The client's private key, when it is kept apart from its certificate.
    pub ssl_key: Option<Material>,
    /// The private key's password.
    pub ssl_key_password: Option<Secret>,
    /// Whether a broker's certificate must name the host. The chain is checked either way.
    pub ssl_verify_hostname: bool,
    /// The versions of TLS to offer.
    pub ssl_enabled_protocols: Vec<TlsVersion>,
    /// How the client proves who it is.
    pub sasl_mechanism: SaslMechanism,
    /// The user name for PLAIN and SCRAM.
    pub sasl_username: Option<String>,
    /// The password for PLAIN and SCRAM.
    pub sasl_password: Option<Secret>,
    /// A file that holds the token for OAUTHBEARER.
    pub sasl_oauthbearer_token_file: Option<PathBuf>,
    /// Names and values sent with the credentials.
    pub sasl_extensions: Vec<(String, String)>,
    /// Tokens from an identity provider.
    pub oauth: OAuthConfig,
    /// Logins to Amazon MSK with IAM.
    pub aws: AwsConfig,
    /// Logins with Kerberos.
    pub kerberos: KerberosConfig,
}

impl Default for SecurityConfig {
    fn default() -> Self {
        Self {
            protocol: SecurityProtocol::Plaintext,
            ssl_truststore: None,
            ssl_truststore_password: None,
            ssl_keystore: None,
            ssl_keystore_password: None,
            ssl_key: None,
            ssl_key_password: None,
            ssl_verify_hostname: true,
            ssl_enabled_protocols: vec![TlsVersion::Tls12, TlsVersion::Tls13],
            sasl_mechanism: SaslMechanism::Plain,
            sasl_username: None,
            sasl_password: None,
            sasl_oauthbearer_token_file: None,
            sasl_extensions: Vec::new(),
            oauth: OAuthConfig::default(),
            aws: AwsConfig::default(),
            kerberos: KerberosConfig::default(),
        }
    }
}
