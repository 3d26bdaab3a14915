//! OAUTHBEARER (RFC 7628), with tokens from a provider or a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::Instant;

use super::{Token, TokenError, TokenProvider, join_extensions};
use crate::BoxFuture;
use crate::config::SecurityConfig;
use crate::panics::catch_async;
use crate::security::error::excerpt;
use crate::security::file::{self, FileBytes, Rotating};
use crate::security::{SecurityError, SecurityErrorKind};

const SEPARATOR: char = '\x01';

pub(super) struct Bearer {
    provider: Arc<dyn TokenProvider>,
    extensions: Vec<(String, String)>,
    /// Held while the provider works, so that logins that come together share its answer.
    latest: tokio::sync::Mutex<Option<Arc<Issued>>>,
}

struct Issued {
    token: Token,
    extensions: String,
    asked_at: Instant,
    refused: AtomicBool,
}

pub(super) struct Exchange(Arc<Issued>);

impl Bearer {
    pub fn new(
        config: &SecurityConfig,
        provider: Option<Arc<dyn TokenProvider>>,
    ) -> Result<Self, SecurityError> {
        join_extensions(&config.sasl_extensions, SEPARATOR).map_err(SecurityError::settings)?;
        let provider = match (provider, &config.sasl_oauthbearer_token_file) {
            (Some(provider), _) => provider,
            (None, Some(path)) => Arc::new(TokenFile::open(path)?),
            (None, None) => {
                return Err(SecurityError::settings(
                    "sasl.mechanism=OAUTHBEARER needs a token: set sasl.oauthbearer.token.file, \
                     or give the client's builder a token provider",
                ));
            }
        };
        Ok(Self {
            provider,
            extensions: config.sasl_extensions.clone(),
            latest: tokio::sync::Mutex::default(),
        })
    }

    pub async fn start(&self) -> Result<(Exchange, String), SecurityError> {
        let issued = self.current().await?;
        let (token, extensions) = (issued.token.value.expose(), &issued.extensions);
        let message = format!("n,,\x01auth=Bearer {token}{extensions}\x01\x01");
        Ok((Exchange(issued), message))
    }

    async fn current(&self) -> Result<Arc<Issued>, SecurityError> {
        let mut latest = self.latest.lock().await;
        if let Some(issued) = latest.as_ref().filter(|i| i.is_fresh(Instant::now())) {
            return Ok(Arc::clone(issued));
        }
        let error = match self.fetch().await {
            Ok(issued) => return Ok(Arc::clone(latest.insert(Arc::new(issued)))),
            Err(error) => SecurityError::new(
                SecurityErrorKind::Token,
                format!("the token provider failed: {}", with_sources(&*error)),
            ),
        };
        let Some(issued) = latest.as_ref().filter(|i| i.is_valid(Instant::now())) else {
            return Err(error);
        };
        tracing::warn!("{error}; using the last token, which has not expired");
        Ok(Arc::clone(issued))
    }

    async fn fetch(&self) -> Result<Issued, TokenError> {
        let asked_at = Instant::now();
        let token = catch_async("the token provider", || self.provider.token()).await;
        // The panic's message was not written to be shown, and may hold a secret.
        let token = token.map_err(|_| "it panicked")??;
        check(token.value.expose())?;
        let replaced = |name| token.extensions.iter().any(|(own, _)| own == name);
        let configured = self.extensions.iter().filter(|(name, _)| !replaced(name));
        let extensions = join_extensions(configured.chain(&token.extensions), SEPARATOR)?;
        Ok(Issued {
            token,
            extensions,
            asked_at,
            refused: AtomicBool::new(false),
        })
    }
}

impl Issued {
    fn is_valid(&self, now: Instant) -> bool {
        !self.refused.load(Ordering::Relaxed) && now - self.asked_at < self.token.lifetime
    }

    /// Ends before the session is renewed, so that renewing gets a new token.
    fn is_fresh(&self, now: Instant) -> bool {
        self.is_valid(now) && now - self.asked_at < self.token.lifetime / 5 * 3
    }
}

impl Exchange {
    /// A server says nothing to a good token, and explains a bad one in JSON.
    pub fn finish(&self, reply: &[u8]) -> Result<(), SecurityError> {
        if reply.is_empty() {
            return Ok(());
        }
        let reason = self.refused(&String::from_utf8_lossy(reply));
        Err(SecurityError::rejected(format!(
            "the server refused the OAUTHBEARER token: {}",
            excerpt(&reason)
        )))
    }

    /// Retires the token, and takes it out of the server's reason.
    pub fn refused(&self, reason: &str) -> String {
        self.0.refused.store(true, Ordering::Relaxed);
        reason.replace(self.0.token.value.expose(), "[token]")
    }
}

fn check(token: &str) -> Result<(), &'static str> {
    if token.is_empty() {
        Err("the token is empty")
    } else if token.starts_with('{') {
        Err("the token is JSON: give the value of its access_token alone")
    } else if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        Err("the token holds a space or a character that is not printable ASCII")
    } else {
        Ok(())
    }
}

/// HTTP clients keep the useful part of a failure in its sources.
fn with_sources(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let messages: Vec<_> = chain.take(8).map(ToString::to_string).collect();
    messages.join(": ")
}

/// A token that something else keeps fresh in a file, as Kubernetes does.
struct TokenFile {
    path: PathBuf,
    token: parking_lot::Mutex<Rotating<FileBytes, Token>>,
}

impl TokenFile {
    fn open(path: &Path) -> Result<Self, SecurityError> {
        let token = Rotating::new(Self::read(path)?, |bytes| Self::parse(path, bytes))?;
        Ok(Self {
            path: path.to_owned(),
            token: token.into(),
        })
    }

    fn read(path: &Path) -> Result<FileBytes, SecurityError> {
        file::read(path).map_err(|error| Self::unusable(path, error))
    }

    fn parse(path: &Path, bytes: &[u8]) -> Result<Token, SecurityError> {
        let text = file::text(bytes);
        check(text.trim()).map_err(|fault| Self::unusable(path, fault))?;
        Ok(Token::new(text.trim()))
    }

    fn unusable(path: &Path, fault: impl std::fmt::Display) -> SecurityError {
        let path = path.display();
        SecurityError::settings(format!("cannot use the token file {path}: {fault}"))
    }
}

impl TokenProvider for TokenFile {
    fn token(&self) -> BoxFuture<'_, Result<Token, TokenError>> {
        let mut token = self.token.lock();
        if file::can_reread(&self.path) {
            let parse = |bytes: &FileBytes| Self::parse(&self.path, bytes);
            token.update(Self::read(&self.path), parse);
        }
        Box::pin(std::future::ready(Ok(token.value().clone())))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{advance, sleep};

    use super::*;

    const LIFETIME: Duration = Duration::from_secs(100);

    /// Gives `tokens` in turn, and then fails.
    fn bearer(tokens: impl IntoIterator<Item = Token>) -> Bearer {
        let tokens = parking_lot::Mutex::new(Vec::from_iter(tokens).into_iter());
        let provider = move || {
            let token = tokens.lock().next();
            async move {
                sleep(Duration::from_millis(1)).await;
                Ok(token.ok_or("down")?)
            }
        };
        let config = SecurityConfig {
            sasl_extensions: vec![("pool".into(), "a".into()), ("site".into(), "b".into())],
            ..SecurityConfig::default()
        };
        Bearer::new(&config, Some(Arc::new(provider))).unwrap()
    }

    fn lasting(value: &str) -> Token {
        Token::new(value).expires_in(LIFETIME)
    }

    async fn token(bearer: &Bearer) -> Result<String, SecurityError> {
        Ok(bearer.current().await?.token.value.expose().to_owned())
    }

    #[tokio::test(start_paused = true)]
    async fn the_tokens_extensions_replace_the_configured_ones() {
        let bearer = bearer([Token::new("t").extension("pool", "c")]);
        let (exchange, message) = bearer.start().await.unwrap();
        assert_eq!(message, "n,,\x01auth=Bearer t\x01site=b\x01pool=c\x01\x01");
        assert_eq!(exchange.finish(b""), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_shared_for_three_fifths_of_its_life() {
        let bearer = bearer([lasting("one"), lasting("two")]);
        let together = tokio::try_join!(token(&bearer), token(&bearer)).unwrap();
        assert_eq!(together, ("one".into(), "one".into()));
        advance(Duration::from_secs(59)).await;
        assert_eq!(token(&bearer).await.unwrap(), "one");
        advance(Duration::from_secs(1)).await;
        assert_eq!(token(&bearer).await.unwrap(), "two");
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_without_a_lifetime_is_used_once() {
        let bearer = bearer([Token::new("one"), Token::new("two")]);
        assert_eq!(token(&bearer).await.unwrap(), "one");
        assert_eq!(token(&bearer).await.unwrap(), "two");
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_outlasts_its_provider_until_it_expires() {
        let bearer = bearer([lasting("one")]);
        token(&bearer).await.unwrap();
        advance(Duration::from_secs(99)).await;
        assert_eq!(token(&bearer).await.unwrap(), "one");
        advance(Duration::from_secs(1)).await;
        let error = token(&bearer).await.unwrap_err();
        assert_eq!(error.kind(), SecurityErrorKind::Token);
        assert_eq!(error.to_string(), "the token provider failed: down");
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_token_is_neither_quoted_nor_sent_again() {
        let bearer = bearer([lasting("s3cret"), lasting("two")]);
        let (exchange, _) = bearer.start().await.unwrap();
        let error = exchange.finish(b"bad: s3cret").unwrap_err();
        assert!(error.to_string().ends_with("bad: [token]"), "{error}");
        assert_eq!(token(&bearer).await.unwrap(), "two");
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_that_would_break_the_message_is_not_sent() {
        for value in ["", "Bearer t", "t\x01pool=x", r#"{"access_token":"t"}"#] {
            let error = token(&bearer([Token::new(value)])).await.unwrap_err();
            assert_eq!(error.kind(), SecurityErrorKind::Token, "{value}");
        }
    }

    #[tokio::test]
    async fn a_token_file_is_read_at_each_login() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one\r\n").unwrap();
        let provider = TokenFile::open(file.path()).unwrap();
        for (content, expected) in [("", "one"), ("two\n", "two")] {
            std::fs::write(&file, content).unwrap();
            assert_eq!(provider.token().await.unwrap().value.expose(), expected);
        }
    }
}
