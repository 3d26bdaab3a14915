//! Asks a SOCKS5 or HTTP proxy for a tunnel.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_socks::tcp::Socks5Stream;
use zeroize::Zeroizing;

use super::Socket;
use crate::Printable;
use crate::config::{Endpoint, ProxyScheme, ProxyUrl};
use crate::shortage::Shortage;
use crate::text::excerpt;
use ProxyErrorKind::{Forbidden, Login, Protocol, Unavailable, Unreachable};

const MAX_REPLY_BYTES: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;
const REASON_CHARS: usize = 100;

/// Why the proxy of `proxy.url` gave no tunnel. Its message holds no secret and no control character.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ProxyError {
    kind: ProxyErrorKind,
    message: Arc<str>,
}

/// What sort of failure a [`ProxyError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProxyErrorKind {
    /// The proxy itself can't be connected to.
    Unavailable,
    /// What answered does not speak the protocol that the URL names.
    Protocol,
    /// It wants a user name and a password, or refuses them.
    Login,
    /// Its rules forbid the host or the port.
    Forbidden,
    /// It can't resolve the host, or can't connect to it.
    Unreachable,
}

impl ProxyError {
    /// What sort of failure this is.
    pub fn kind(&self) -> ProxyErrorKind {
        self.kind
    }

    pub(crate) fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }

    pub(super) fn kind_of(error: &io::Error) -> Option<ProxyErrorKind> {
        Self::within(error).map(Self::kind)
    }

    /// A shortage on this machine is no fault of the proxy's, and stays as it is.
    pub(super) fn unavailable(proxy: &ProxyUrl, error: io::Error) -> io::Error {
        match Shortage::of(&error) {
            Some(_) => error,
            None => failure(
                proxy,
                Unavailable,
                format_args!("can't be reached: {error}"),
            ),
        }
    }
}

fn failure(proxy: &ProxyUrl, kind: ProxyErrorKind, fault: impl Display) -> io::Error {
    let message = Printable(format_args!("the proxy {} {fault}", proxy.endpoint));
    let message = message.to_string().into();
    io::Error::other(ProxyError { kind, message })
}

/// Once this succeeds, `socket` carries the bytes of `target`. A failure wraps a [`ProxyError`].
pub(super) async fn open(
    socket: &mut Box<dyn Socket>,
    proxy: &ProxyUrl,
    target: &Endpoint,
) -> io::Result<()> {
    let opened = match proxy.scheme {
        // A line break in an advertised name would add to the request.
        _ if !target.is_well_formed() => Err((Unreachable, "that is no host name".into())),
        ProxyScheme::Socks5 | ProxyScheme::Socks5h => socks5(socket, proxy, target).await,
        ProxyScheme::Http => connect(socket, proxy, target).await,
    };
    opened.map_err(|(kind, evidence)| {
        let fault = match (kind, &proxy.login) {
            (Login, None) => "wants a login, as `user:password@` in proxy.url".into(),
            (Login, Some(_)) => "refuses the user name or the password".into(),
            (Forbidden, _) => format!("does not allow connections to {target}"),
            (Unreachable, _) => format!("can't connect to {target}"),
            _ if proxy.scheme == ProxyScheme::Http => "does not answer as an HTTP proxy".into(),
            _ => "does not answer as a SOCKS5 proxy".into(),
        };
        failure(proxy, kind, format_args!("{fault} ({evidence})"))
    })
}

/// A kind of failure, and what the proxy said.
type Refusal = (ProxyErrorKind, String);

async fn socks5(
    socket: &mut Box<dyn Socket>,
    proxy: &ProxyUrl,
    target: &Endpoint,
) -> Result<(), Refusal> {
    use tokio_socks::Error::*;
    let target = (target.host.as_str(), target.port);
    let stream = match &proxy.login {
        None => Socks5Stream::connect_with_socket(socket, target).await,
        Some((user, password)) => {
            let (user, password) = (user.expose(), password.expose());
            Socks5Stream::connect_with_password_and_socket(socket, target, user, password).await
        }
    };
    stream.map(drop).map_err(|error| {
        let kind = match error {
            NoAcceptableAuthMethods | AuthorizationRequired | PasswordAuthFailure(_) => Login,
            ConnectionNotAllowedByRuleset | CommandNotSupported => Forbidden,
            GeneralSocksServerFailure
            | NetworkUnreachable
            | HostUnreachable
            | ConnectionRefused
            | TtlExpired
            | AddressTypeNotSupported => Unreachable,
            // OpenSSH closes, where others would say that they can't connect.
            Io(_) => return closed(),
            _ => Protocol,
        };
        (kind, error.to_string())
    })
}

fn closed() -> Refusal {
    (Unreachable, "it closed the connection".into())
}

/// HTTP's CONNECT (RFC 9110, section 9.3.6).
async fn connect(
    socket: &mut Box<dyn Socket>,
    proxy: &ProxyUrl,
    target: &Endpoint,
) -> Result<(), Refusal> {
    let mut request = Zeroizing::new(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"));
    if let Some((user, password)) = &proxy.login {
        let login = Zeroizing::new(format!("{}:{}", user.expose(), password.expose()));
        request.push_str("Proxy-Authorization: Basic ");
        BASE64_STANDARD.encode_string(&login, &mut request);
        request.push_str("\r\n");
    }
    request.push_str("\r\n");
    let written = socket.write_all(request.as_bytes()).await;
    (written.and(socket.flush().await)).map_err(|_| closed())?;

    // Byte by byte, since what follows the reply is the target's.
    let mut reply = Vec::new();
    while reply.len() < MAX_REPLY_BYTES {
        reply.push(socket.read_u8().await.map_err(|_| closed())?);
        if (reply.len() == 1 || reply.ends_with(b"\n"))
            && let Some(outcome) = judge(&reply)
        {
            return outcome;
        }
    }
    Err((
        Protocol,
        format!("its reply is over {MAX_REPLY_BYTES} bytes"),
    ))
}

/// `None` until the reply's head is whole.
fn judge(reply: &[u8]) -> Option<Result<(), Refusal>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(reply) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) => return None,
        Err(error) => return Some(Err((Protocol, error.to_string()))),
    }
    let status = response.code?;
    let kind = match status {
        200..300 => return Some(Ok(())),
        401 | 407 => Login,
        403 => Forbidden,
        404 | 500 | 502..=504 => Unreachable,
        _ => Protocol,
    };
    let reason = excerpt(response.reason.unwrap_or_default(), REASON_CHARS);
    Some(Err((kind, format!("HTTP {status} {reason}"))))
}
