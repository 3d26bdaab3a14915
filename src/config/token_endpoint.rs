//! The URL that OAuth tokens come from. It may hold secrets, so no error quotes it.

use std::fmt;
use std::str::FromStr;

use url::{Host, Position, Url};

use super::proxy_url::decode;
use super::secret::MASK;
use super::{ConfigError, Secret};

/// An `https:` or `http:` URL. `Display` and `Debug` hide its login and its query.
///
/// ```
/// let url: redial::config::TokenEndpoint = "https://id:secret@id.example/token?key=k".parse()?;
/// assert_eq!(url.to_string(), "https://[hidden]@id.example/token?[hidden]");
/// # Ok::<(), redial::config::ConfigError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct TokenEndpoint {
    /// Without the login.
    pub(crate) url: Url,
    pub(crate) login: Option<(Secret, Secret)>,
}

impl TokenEndpoint {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut url = Url::parse(text).map_err(|why| format!("is not a URL: {why}"))?;
        if !matches!(url.scheme(), "https" | "http") {
            return Err("expected a path, or a `file:`, `https:` or `http:` URL".into());
        }
        // The start of the secret would pass for the host and the port, and be shown.
        if url[Position::BeforePath..].contains('@') {
            return Err(
                "has an `@` after its host; write `%40` for that, and encode any `/`, \
                        `?` or `#` in a secret"
                    .into(),
            );
        }
        let login =
            (url.password()).map(|it| Ok::<_, &str>((decode(url.username())?, decode(it)?)));
        let login = login.transpose()?;
        // Only a URL without a host refuses these.
        let _ = (url.set_password(None), url.set_username(""));
        url.set_fragment(None);
        Ok(Self { url, login })
    }

    /// Whether a request to it leaves this machine unencrypted.
    pub(super) fn is_exposed(&self) -> bool {
        let is_loopback = match self.url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        self.url.scheme() == "http" && !is_loopback
    }
}

impl FromStr for TokenEndpoint {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse(text).map_err(ConfigError::general)
    }
}

impl fmt::Display for TokenEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://", self.url.scheme())?;
        if self.login.is_some() {
            write!(f, "{MASK}@")?;
        }
        f.write_str(&self.url[Position::BeforeHost..Position::AfterPath])?;
        self.url.query().map_or(Ok(()), |_| write!(f, "?{MASK}"))
    }
}

impl fmt::Debug for TokenEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
