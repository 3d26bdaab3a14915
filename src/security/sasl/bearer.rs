//! OAUTHBEARER (RFC 7628), with tokens from a provider, a file or an endpoint.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::renewal::{Issued, Issuer, Renewal};
use super::{Refusal, Token, TokenError, TokenProvider, hide, join_extensions};
use crate::BoxFuture;
use crate::config::{Config, SecurityConfig};
use crate::panics::catch_async;
use crate::security::error::with_sources;
use crate::security::file::{self, FileBytes, Rotating};
use crate::security::{SecurityError, SecurityErrorKind};
use crate::tasks::Tasks;

const SEPARATOR: char = '\x01';
const WHAT: &str = "OAUTHBEARER token";

pub(super) struct Bearer(Arc<Renewal<Tokens>>);

pub(super) enum Source {
    Provider(Arc<dyn TokenProvider>),
    #[cfg(feature = "oauth")]
    Endpoint(Box<super::endpoint::Endpoint>),
}

struct Tokens {
    source: Source,
    extensions: Vec<(String, String)>,
}

/// A token, and all the extensions to send with it.
type Credential = (Token, String);

pub(super) struct Exchange(Arc<Issued<Credential>>);

impl Source {
    pub fn file(config: &SecurityConfig) -> Result<Self, SecurityError> {
        let path = config.sasl_oauthbearer_token_file.as_ref().ok_or_else(|| {
            SecurityError::settings(
                "sasl.mechanism=OAUTHBEARER needs a token: set sasl.oauthbearer.token.endpoint.url \
                 or sasl.oauthbearer.token.file, or give the client's builder a token provider",
            )
        })?;
        Ok(Self::Provider(Arc::new(TokenFile::open(path)?)))
    }
}

impl Bearer {
    pub fn new(source: Source, config: &Config, tasks: &Tasks) -> Result<Self, SecurityError> {
        let extensions = config.security.sasl_extensions.clone();
        join_extensions(&extensions, SEPARATOR).map_err(SecurityError::settings)?;
        Ok(Self(Renewal::new(
            Tokens { source, extensions },
            config,
            tasks,
        )))
    }

    pub async fn start(&self) -> Result<(Exchange, String), SecurityError> {
        let issued = self.0.current().await?;
        let (token, extensions) = &issued.credential;
        let message = message(token.value.expose(), extensions);
        Ok((Exchange(issued), message))
    }
}

pub(super) fn message(token: &str, extensions: &str) -> String {
    format!("n,,\x01auth=Bearer {token}{extensions}\x01\x01")
}

impl Issuer for Tokens {
    type Credential = Credential;

    const CREDENTIAL: &'static str = "token";

    fn name(&self) -> String {
        match &self.source {
            Source::Provider(_) => "the token provider".into(),
            #[cfg(feature = "oauth")]
            Source::Endpoint(endpoint) => endpoint.name(),
        }
    }

    fn is_programs_own(&self) -> bool {
        matches!(self.source, Source::Provider(_))
    }

    async fn issue(&self) -> Result<(Credential, Duration), SecurityError> {
        let failed = |fault: &str| {
            let message = format!("{} failed: {fault}", self.name());
            SecurityError::new(SecurityErrorKind::Token, message)
        };
        let token = match &self.source {
            Source::Provider(provider) => catch_async("the token provider", || provider.token())
                .await
                // The panic's message was not written to be shown, and may hold a secret.
                .map_err(|_| failed("it panicked"))?
                .map_err(|error| failed(&with_sources(&*error)))?,
            #[cfg(feature = "oauth")]
            Source::Endpoint(endpoint) => endpoint.token().await?,
        };
        check(token.value.expose()).map_err(failed)?;
        let replaced = |name| token.extensions.iter().any(|(own, _)| own == name);
        let configured = self.extensions.iter().filter(|(name, _)| !replaced(name));
        let extensions = join_extensions(configured.chain(&token.extensions), SEPARATOR);
        let (extensions, lifetime) = (extensions.map_err(|it| failed(&it))?, token.lifetime);
        Ok(((token, extensions), lifetime))
    }
}

impl Exchange {
    /// A server says nothing to a good token, and explains a bad one in JSON.
    pub fn finish(&self, reply: &[u8]) -> Result<(), SecurityError> {
        if reply.is_empty() {
            return Ok(());
        }
        Err(self
            .refused(&String::from_utf8_lossy(reply))
            .into_error(WHAT))
    }

    /// Retires the token. Kafka never says what is wrong with one, but its dates may.
    pub fn refused(&self, reason: &str) -> Refusal {
        self.0.retire();
        let (token, _) = &self.0.credential;
        let reason = hide(reason, std::slice::from_ref(&token.value), "[token]");
        match fault_in_dates(token) {
            Some((fault, fix)) => {
                let refusal = Refusal::Bare(format!("{fault} ({reason})"));
                Refusal::Explained(refusal.into_error(WHAT).advise(fix))
            }
            None => Refusal::Bare(reason),
        }
    }
}

#[cfg(feature = "oauth")]
fn fault_in_dates(token: &Token) -> Option<(String, &'static str)> {
    let dates = super::jwt::Dates::of(token.value.expose())?;
    dates.fault(std::time::SystemTime::now(), !token.lifetime.is_zero())
}

/// This build reads no JSON.
#[cfg(not(feature = "oauth"))]
fn fault_in_dates(_: &Token) -> Option<(String, &'static str)> {
    None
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
    use std::future::pending;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::FutureExt;
    use tokio::time::{Instant, advance, sleep};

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
        bearer_of(provider)
    }

    fn bearer_of(provider: impl TokenProvider) -> Bearer {
        let mut config = Config::default();
        config.security.sasl_extensions =
            vec![("pool".into(), "a".into()), ("site".into(), "b".into())];
        Bearer::new(
            Source::Provider(Arc::new(provider)),
            &config,
            &Tasks::default(),
        )
        .unwrap()
    }

    /// Gives the number of each call as its token, but the second goes into `trouble`.
    async fn aged<F>(age: Duration, trouble: fn() -> F) -> Bearer
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let calls = AtomicUsize::new(1);
        let bearer = bearer_of(move || {
            let call = calls.fetch_add(1, Ordering::Relaxed);
            async move {
                if call == 2 {
                    trouble().await;
                }
                Ok(lasting(&call.to_string()))
            }
        });
        token(&bearer).await.unwrap();
        advance(age).await;
        bearer
    }

    #[track_caller]
    fn at_once(bearer: &Bearer) -> String {
        token(bearer).now_or_never().expect("it waits").unwrap()
    }

    fn secs(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn lasting(value: &str) -> Token {
        Token::new(value).expires_in(LIFETIME)
    }

    async fn token(bearer: &Bearer) -> Result<String, SecurityError> {
        Ok(bearer
            .0
            .current()
            .await?
            .credential
            .0
            .value
            .expose()
            .to_owned())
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
        advance(secs(59)).await;
        for expected in ["one", "one", "two"] {
            assert_eq!(at_once(&bearer), expected);
            sleep(secs(1)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_provider_is_asked_once_and_holds_up_no_login() {
        let bearer = aged(secs(60), || sleep(Duration::from_millis(19_500))).await;
        for _ in 0..20 {
            assert_eq!(at_once(&bearer), "1");
            sleep(secs(1)).await;
        }
        assert_eq!(at_once(&bearer), "2");
    }

    #[tokio::test(start_paused = true)]
    async fn a_provider_that_hangs_is_asked_again_after_the_token_has_expired() {
        let bearer = aged(secs(90), pending).await;
        assert_eq!(at_once(&bearer), "1");
        let began = Instant::now();
        sleep(secs(10)).await;
        assert_eq!(token(&bearer).await.unwrap(), "3");
        assert_eq!(began.elapsed(), secs(30));
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_in_the_background_costs_only_that_call() {
        let bearer = aged(secs(60), || async { panic!("s3cret") }).await;
        for expected in ["1", "1", "3"] {
            assert_eq!(at_once(&bearer), expected);
            sleep(secs(1)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_that_is_about_to_expire_is_the_second_choice() {
        let bearer = aged(secs(99), || sleep(Duration::from_millis(400))).await;
        assert_eq!(token(&bearer).await.unwrap(), "2");
        let bearer = aged(secs(99), pending).await;
        assert_eq!(token(&bearer).await.unwrap(), "1");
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
