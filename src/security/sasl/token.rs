//! OAUTHBEARER tokens, and where a program gets them.

use std::time::Duration;

use crate::BoxFuture;
use crate::config::Secret;

/// Why a [`TokenProvider`] has no token. It is shown and logged, so keep secrets out of it.
pub type TokenError = Box<dyn std::error::Error + Send + Sync>;

/// Supplies the tokens for `sasl.mechanism=OAUTHBEARER`.
///
/// Any closure that returns a suitable future is one:
///
/// ```
/// use std::time::Duration;
/// use redial::security::{Token, TokenError, TokenProvider};
///
/// # async fn ask_identity_provider() -> std::io::Result<(String, u64)> { Ok(("t".into(), 60)) }
/// fn provider() -> impl TokenProvider {
///     || async {
///         let (token, seconds) = ask_identity_provider().await?;
///         Ok(Token::new(token).expires_in(Duration::from_secs(seconds)))
///     }
/// }
/// ```
pub trait TokenProvider: Send + Sync + 'static {
    /// Gets a token.
    ///
    /// A client makes one call at a time, and drops the future if it runs out of time or the
    /// client ends. A panic counts as an error.
    fn token(&self) -> BoxFuture<'_, Result<Token, TokenError>>;
}

impl<F, Fut> TokenProvider for F
where
    F: Fn() -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Token, TokenError>> + Send + 'static,
{
    fn token(&self) -> BoxFuture<'_, Result<Token, TokenError>> {
        Box::pin(self())
    }
}

/// A bearer token. `Debug` hides its value.
#[derive(Clone, Debug)]
pub struct Token {
    pub(super) value: Secret,
    pub(super) lifetime: Duration,
    pub(super) extensions: Vec<(String, String)>,
}

impl Token {
    /// A token for one login. The provider is asked again for the next.
    pub fn new(value: impl Into<String>) -> Self {
        Self {
            value: Secret::new(value.into()),
            lifetime: Duration::ZERO,
            extensions: Vec::new(),
        }
    }

    /// Says how long the token has left, which lets logins share it.
    ///
    /// The provider is asked again after three fifths of that time, or once a broker refuses the
    /// token. While the provider works or fails, a token that was not refused serves
    /// until it expires.
    #[must_use]
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// Sends a SASL extension with the token, in place of any setting of the same name.
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }
}
