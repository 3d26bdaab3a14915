//! `proxy.url`. It may hold a password, so no error quotes it.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::endpoint::split_host;
use super::secret::MASK;
use super::{ConfigError, Endpoint, Secret};

pub(super) const FORM: &str =
    "`socks5h://`, `socks5://` or `http://`, then `host:port`, after an optional `user:password@`";
/// RFC 1929 gives each a length of one byte.
const SOCKS_LOGIN_BYTES: std::ops::RangeInclusive<usize> = 1..=255;

/// A SOCKS5 or HTTP proxy to dial through. `Display` and `Debug` hide its login.
///
/// ```
/// let proxy: redial::config::ProxyUrl = "socks5h://ann:secret@bastion".parse()?;
/// assert_eq!(proxy.to_string(), "socks5h://[hidden]@bastion:1080");
/// # Ok::<(), redial::config::ConfigError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct ProxyUrl {
    pub(crate) scheme: ProxyScheme,
    pub(crate) endpoint: Endpoint,
    /// The user name, which some proxies use for a token, and the password.
    pub(crate) login: Option<(Secret, Secret)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProxyScheme {
    Socks5,
    Socks5h,
    Http,
}

impl ProxyUrl {
    /// Whether the proxy is given names, so that they need not resolve here.
    pub(crate) fn resolves_names(&self) -> bool {
        self.scheme != ProxyScheme::Socks5
    }

    /// A URL parser would end the login at a `/`, `?` or `#` that was not encoded.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let (scheme, usual_port) = match &*scheme.to_ascii_lowercase() {
            "socks5" => (ProxyScheme::Socks5, 1080),
            "socks5h" => (ProxyScheme::Socks5h, 1080),
            "http" => (ProxyScheme::Http, 80),
            _ => return Err(format!("expected {FORM}")),
        };
        let (login, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (host, port) = split_host(address.trim_end_matches('/'))
            .map_err(|why| format!("has no usable host:port: {why}"))?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (user, password) = (decode(user)?, decode(password)?);
        let fits = |it: &Secret| SOCKS_LOGIN_BYTES.contains(&it.expose().len());
        if scheme != ProxyScheme::Http && !login.is_empty() && !(fits(&user) && fits(&password)) {
            return Err("SOCKS5 takes a user name and a password of 1 to 255 bytes each".into());
        }
        Ok(Self {
            scheme,
            endpoint: Endpoint::new(host, port.unwrap_or(usual_port)),
            login: (!login.is_empty()).then_some((user, password)),
        })
    }
}

/// Undoes the percent-encoding of a user name or password in a URL.
pub(crate) fn decode(encoded: &str) -> Result<Secret, &'static str> {
    match percent_decode_str(encoded).decode_utf8() {
        Ok(text) => Ok(Secret::new(text)),
        Err(_) => Err("has a `%` in its login that encodes no character; write `%25` for one"),
    }
}

impl FromStr for ProxyUrl {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse(text).map_err(ConfigError::general)
    }
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.scheme {
            ProxyScheme::Socks5 => "socks5",
            ProxyScheme::Socks5h => "socks5h",
            ProxyScheme::Http => "http",
        };
        match self.login {
            Some(_) => write!(f, "{scheme}://{MASK}@{}", self.endpoint),
            None => write!(f, "{scheme}://{}", self.endpoint),
        }
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
