//! The client's half of each SASL mechanism: bytes in, bytes out, and where its credentials come from.

mod bearer;
#[cfg(feature = "oauth")]
mod endpoint;
#[cfg(feature = "msk-iam")]
mod iam;
#[cfg(feature = "oauth")]
mod jwt;
#[cfg(feature = "kerberos")]
mod kerberos;
mod renewal;
mod scram;
mod token;

use std::sync::Arc;

use bytes::Bytes;
pub use token::{Token, TokenError, TokenProvider};

use super::error::excerpt;
#[cfg(feature = "oauth")]
use super::http::Http;
use super::{Overrides, SecurityError};
use crate::config::{Config, SaslMechanism, Secret, SecurityConfig};
use crate::net::Routes;
use crate::tasks::Tasks;
use bearer::{Bearer, Source};
use scram::{Hash, Scram};

#[cfg(feature = "oauth")]
const USER_AGENT: &str = concat!("redial/", env!("CARGO_PKG_VERSION"));

/// A mechanism and its credentials, shared by every connection of a client.
pub(crate) struct Sasl {
    name: &'static str,
    mechanism: Mechanism,
}

enum Mechanism {
    Plain(Login),
    Scram(Arc<Scram>),
    Bearer(Bearer),
    #[cfg(feature = "msk-iam")]
    Iam(iam::Iam),
    #[cfg(feature = "kerberos")]
    Kerberos(kerberos::Kerberos),
}

/// One login, after its first message.
pub(crate) struct Exchange(Pending);

enum Pending {
    Plain,
    Scram(scram::Exchange),
    Bearer(bearer::Exchange),
    #[cfg(feature = "msk-iam")]
    Iam(iam::Exchange),
    #[cfg(feature = "kerberos")]
    Kerberos(kerberos::Exchange),
}

/// Why a server refused a login, with no secret in it.
pub(crate) enum Refusal {
    /// In the server's words.
    Bare(String),
    /// With what this side knows about the cause.
    Explained(SecurityError),
}

impl Refusal {
    fn into_error(self, what: &str) -> SecurityError {
        match self {
            Self::Bare(reason) => SecurityError::rejected(format!(
                "the server refused the {what}: {}",
                excerpt(&reason)
            )),
            Self::Explained(error) => error,
        }
    }
}

impl Sasl {
    #[cfg_attr(not(feature = "oauth"), expect(unused_variables))]
    pub(super) fn new(
        config: &Config,
        overrides: &Overrides,
        routes: &Arc<Routes>,
        tasks: &Tasks,
    ) -> Result<Self, SecurityError> {
        use SaslMechanism::{OAuthBearer, Plain, ScramSha256, ScramSha512};
        let (security, chosen) = (&config.security, config.sasl_mechanism());
        let scram = |hash| {
            let scram = Scram::new(hash, Login::new(security)?, &security.sasl_extensions)?;
            Ok(Mechanism::Scram(Arc::new(scram)))
        };
        let bearer = |source| Bearer::new(source, config, tasks).map(Mechanism::Bearer);
        #[cfg(feature = "oauth")]
        let http = || Http::new(&security.oauth, overrides, routes);
        let mechanism = match (chosen, &overrides.tokens, config.missing_feature()) {
            (Plain, ..) => Mechanism::Plain(Login::new(security)?),
            (ScramSha256, ..) => scram(Hash::SHA_256)?,
            (ScramSha512, ..) => scram(Hash::SHA_512)?,
            (OAuthBearer, Some(provider), _) => bearer(Source::Provider(Arc::clone(provider)))?,
            (.., Some((setting, problem))) => {
                return Err(SecurityError::settings(format!("{setting}={problem}")));
            }
            #[cfg(feature = "kerberos")]
            (SaslMechanism::Gssapi, ..) => {
                Mechanism::Kerberos(kerberos::Kerberos::new(config, tasks)?)
            }
            #[cfg(feature = "msk-iam")]
            _ if config.uses_iam() => Mechanism::Iam(iam::Iam::new(config, http(), tasks)?),
            _ => bearer(match &security.oauth.token_endpoint {
                #[cfg(feature = "oauth")]
                Some(url) => {
                    Source::Endpoint(endpoint::Endpoint::new(url, &security.oauth, http())?.into())
                }
                _ => Source::file(security)?,
            })?,
        };
        let name = chosen.as_str();
        Ok(Self { name, mechanism })
    }

    /// The name to send in SaslHandshake.
    pub fn mechanism(&self) -> &'static str {
        self.name
    }

    /// Begins a login to `host`, and gives its first message. Cancel-safe.
    #[cfg_attr(
        not(any(feature = "msk-iam", feature = "kerberos")),
        expect(unused_variables)
    )]
    pub async fn start(&self, host: &str) -> Result<(Exchange, Bytes), SecurityError> {
        let (pending, message) = match &self.mechanism {
            Mechanism::Plain(Login { user, password }) => (
                Pending::Plain,
                format!("\0{user}\0{}", password.expose()).into(),
            ),
            Mechanism::Scram(scram) => {
                let (exchange, message) = scram.start(scram::nonce()?);
                (Pending::Scram(exchange), message.into())
            }
            Mechanism::Bearer(bearer) => {
                let (exchange, message) = bearer.start().await?;
                (Pending::Bearer(exchange), message.into())
            }
            #[cfg(feature = "msk-iam")]
            Mechanism::Iam(iam) => {
                let (exchange, message) = iam.start(host).await?;
                (Pending::Iam(exchange), message.into())
            }
            #[cfg(feature = "kerberos")]
            Mechanism::Kerberos(kerberos) => {
                let (exchange, message) = kerberos.start(host).await?;
                (Pending::Kerberos(exchange), message.into())
            }
        };
        Ok((Exchange(pending), message))
    }
}

impl Exchange {
    /// Takes the server's reply, and gives the next message, or `None` once logged in.
    pub fn step(&mut self, reply: &[u8]) -> Result<Option<Bytes>, SecurityError> {
        match &mut self.0 {
            Pending::Plain => Ok(None),
            Pending::Scram(exchange) => Ok(exchange.step(reply)?.map(Bytes::from)),
            Pending::Bearer(exchange) => exchange.finish(reply).map(|()| None),
            #[cfg(feature = "msk-iam")]
            Pending::Iam(exchange) => exchange.finish(reply).map(|()| None),
            #[cfg(feature = "kerberos")]
            Pending::Kerberos(exchange) => Ok(exchange.step(reply)?.map(Bytes::from)),
        }
    }

    /// Ends a login that the server refused with an error code.
    pub fn refused(self, reason: &str) -> Refusal {
        match self.0 {
            Pending::Plain | Pending::Scram(_) => Refusal::Bare(reason.to_owned()),
            Pending::Bearer(exchange) => exchange.refused(reason),
            #[cfg(feature = "msk-iam")]
            Pending::Iam(exchange) => exchange.refused(reason),
            #[cfg(feature = "kerberos")]
            Pending::Kerberos(exchange) => exchange.refused(reason),
        }
    }
}

/// Servers tend to quote what they refuse.
fn hide(text: &str, secrets: &[Secret], mask: &str) -> String {
    let secrets = secrets
        .iter()
        .map(Secret::expose)
        .filter(|it| !it.is_empty());
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, mask))
}

/// A user name and password. Kafka takes both as they are, without SASLprep.
struct Login {
    user: String,
    password: Secret,
}

impl Login {
    fn new(config: &SecurityConfig) -> Result<Self, SecurityError> {
        let checked = |setting, value: Option<&str>| match value {
            None | Some("") => Err(SecurityError::settings(format!(
                "sasl.mechanism={} needs {setting}, on its own or in sasl.jaas.config",
                config.sasl_mechanism.as_str()
            ))),
            Some(value) if value.contains('\0') => Err(SecurityError::settings(format!(
                "{setting} holds a NUL character, which SASL cannot carry"
            ))),
            Some(value) => Ok(value.to_owned()),
        };
        let password = config.sasl_password.as_ref().map(Secret::expose);
        Ok(Self {
            user: checked("sasl.username", config.sasl_username.as_deref())?,
            password: Secret::new(checked("sasl.password", password)?),
        })
    }
}

/// Writes each extension as `separator`, name, `=` and value.
fn join_extensions<'a>(
    extensions: impl IntoIterator<Item = &'a (String, String)>,
    separator: char,
) -> Result<String, String> {
    let mut joined = String::new();
    for (name, value) in extensions {
        if name.is_empty() || name == "auth" || !name.chars().all(|c| c.is_ascii_alphabetic()) {
            return Err(format!(
                "a SASL extension's name is made of letters and is not \"auth\", unlike {name:?}"
            ));
        }
        if value.contains([separator, '\0']) {
            return Err(format!(
                "the value of the SASL extension {name} cannot hold {separator:?} or NUL"
            ));
        }
        joined += &format!("{separator}{name}={value}");
    }
    Ok(joined)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(user: &str, password: &str) -> Result<Login, SecurityError> {
        Login::new(&SecurityConfig {
            sasl_username: Some(user.to_owned()),
            sasl_password: Some(Secret::new(password)),
            ..SecurityConfig::default()
        })
    }

    #[tokio::test]
    async fn plain_sends_both_fields_as_they_are() {
        let sasl = Sasl {
            name: "PLAIN",
            mechanism: Mechanism::Plain(plain("$ConnectionString", "sb://ns/;Key=é=").unwrap()),
        };
        let (mut exchange, message) = sasl.start("kafka.test").await.unwrap();
        assert_eq!(message, "\0$ConnectionString\0sb://ns/;Key=é=");
        assert_eq!(exchange.step(b""), Ok(None));
    }

    #[test]
    fn credentials_that_cannot_be_sent_name_their_setting() {
        for (user, password, expected) in [
            ("", "p", "PLAIN needs sasl.username"),
            ("u", "", "PLAIN needs sasl.password"),
            ("admin\0u", "p", "sasl.username holds a NUL"),
            ("u", "p\0", "sasl.password holds a NUL"),
        ] {
            let error = plain(user, password).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_extension_cannot_add_a_field() {
        let join = |name: &str, value: &str| join_extensions(&[(name.into(), value.into())], ',');
        assert_eq!(join("tokenauth", "true").unwrap(), ",tokenauth=true");
        for (name, value) in [("a", "b,c=d"), ("a=b,c", "d"), ("auth", "x"), ("", "x")] {
            assert!(join(name, value).is_err(), "{name}={value}");
        }
    }
}
