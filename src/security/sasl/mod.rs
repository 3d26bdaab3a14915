//! The client's half of each SASL mechanism: bytes in, bytes out, no network.

mod bearer;
mod scram;
mod token;

use std::sync::Arc;

use bytes::Bytes;
pub use token::{Token, TokenError, TokenProvider};

use super::SecurityError;
use crate::config::{Config, SaslMechanism, Secret, SecurityConfig};
use crate::tasks::Tasks;
use bearer::Bearer;
use scram::{Hash, Scram};

/// A mechanism and its credentials, shared by every connection of a client.
pub(crate) struct Sasl {
    name: &'static str,
    mechanism: Mechanism,
}

enum Mechanism {
    Plain(Login),
    Scram(Arc<Scram>),
    Bearer(Bearer),
}

/// One login, after its first message.
pub(crate) struct Exchange(Pending);

enum Pending {
    Plain,
    Scram(scram::Exchange),
    Bearer(bearer::Exchange),
}

impl Sasl {
    pub(super) fn new(
        config: &Config,
        tokens: Option<Arc<dyn TokenProvider>>,
        tasks: &Tasks,
    ) -> Result<Self, SecurityError> {
        let security = &config.security;
        let scram = |hash| {
            let scram = Scram::new(hash, Login::new(security)?, &security.sasl_extensions)?;
            Ok(Mechanism::Scram(Arc::new(scram)))
        };
        let mechanism = match security.sasl_mechanism {
            SaslMechanism::Plain => Mechanism::Plain(Login::new(security)?),
            SaslMechanism::ScramSha256 => scram(Hash::SHA_256)?,
            SaslMechanism::ScramSha512 => scram(Hash::SHA_512)?,
            SaslMechanism::OAuthBearer => Mechanism::Bearer(Bearer::new(config, tokens, tasks)?),
        };
        let name = security.sasl_mechanism.as_str();
        Ok(Self { name, mechanism })
    }

    /// The name to send in SaslHandshake.
    pub fn mechanism(&self) -> &'static str {
        self.name
    }

    /// Whether a login hands the peer the password or the token itself.
    pub fn reveals_secret(&self) -> bool {
        !matches!(self.mechanism, Mechanism::Scram(_))
    }

    /// Begins a login, and gives its first message. Cancel-safe.
    pub async fn start(&self) -> Result<(Exchange, Bytes), SecurityError> {
        let (pending, message) = match &self.mechanism {
            Mechanism::Plain(Login { user, password }) => {
                (Pending::Plain, format!("\0{user}\0{}", password.expose()))
            }
            Mechanism::Scram(scram) => {
                let (exchange, message) = scram.start(scram::nonce()?);
                (Pending::Scram(exchange), message)
            }
            Mechanism::Bearer(bearer) => {
                let (exchange, message) = bearer.start().await?;
                (Pending::Bearer(exchange), message)
            }
        };
        Ok((Exchange(pending), message.into()))
    }
}

impl Exchange {
    /// Takes the server's reply, and gives the next message, or `None` once logged in.
    pub fn step(&mut self, reply: &[u8]) -> Result<Option<Bytes>, SecurityError> {
        match &mut self.0 {
            Pending::Plain => Ok(None),
            Pending::Scram(exchange) => Ok(exchange.step(reply)?.map(Bytes::from)),
            Pending::Bearer(exchange) => exchange.finish(reply).map(|()| None),
        }
    }

    /// Ends a login that the server refused with an error code, and gives the reason to show.
    pub fn refused(self, reason: &str) -> String {
        match self.0 {
            Pending::Plain | Pending::Scram(_) => reason.to_owned(),
            Pending::Bearer(exchange) => exchange.refused(reason),
        }
    }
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

    fn plain(user: &str, password: &str) -> Result<Sasl, SecurityError> {
        let security = SecurityConfig {
            sasl_mechanism: SaslMechanism::Plain,
            sasl_username: Some(user.to_owned()),
            sasl_password: Some(Secret::new(password)),
            ..SecurityConfig::default()
        };
        let config = Config {
            security,
            ..Config::default()
        };
        Sasl::new(&config, None, &Tasks::default())
    }

    #[tokio::test]
    async fn plain_sends_both_fields_as_they_are() {
        let sasl = plain("$ConnectionString", "sb://ns/;Key=é=").unwrap();
        let (mut exchange, message) = sasl.start().await.unwrap();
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
