//! OAUTHBEARER (RFC 7628), with tokens from a provider or a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Token, TokenError, TokenProvider, join_extensions};
use crate::BoxFuture;
use crate::config::Config;
use crate::panics::catch_async;
use crate::security::error::excerpt;
use crate::security::file::{self, FileBytes, Rotating};
use crate::security::{SecurityError, SecurityErrorKind};
use crate::tasks::Tasks;

const SEPARATOR: char = '\x01';
/// A token with less than this left may expire before the broker reads it.
const LAST_MOMENTS: Duration = Duration::from_secs(2);

pub(super) struct Bearer {
    source: Arc<Source>,
    /// Held while the provider works, so that logins that come together share its answer.
    turn: Arc<tokio::sync::Mutex<()>>,
    tasks: Tasks,
    /// Ends a call that no login's deadline does, or one that hangs would be the last.
    refresh_timeout: Duration,
}

struct Source {
    provider: Arc<dyn TokenProvider>,
    extensions: Vec<(String, String)>,
    latest: parking_lot::Mutex<Option<Arc<Issued>>>,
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
        config: &Config,
        provider: Option<Arc<dyn TokenProvider>>,
        tasks: &Tasks,
    ) -> Result<Self, SecurityError> {
        let security = &config.security;
        join_extensions(&security.sasl_extensions, SEPARATOR).map_err(SecurityError::settings)?;
        let provider = match (provider, &security.sasl_oauthbearer_token_file) {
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
            source: Arc::new(Source {
                provider,
                extensions: security.sasl_extensions.clone(),
                latest: parking_lot::Mutex::default(),
            }),
            turn: Arc::default(),
            tasks: tasks.clone(),
            refresh_timeout: (config.socket_connection_setup_timeout_max)
                .max(config.socket_connection_setup_timeout),
        })
    }

    pub async fn start(&self) -> Result<(Exchange, String), SecurityError> {
        let issued = self.current().await?;
        let (token, extensions) = (issued.token.value.expose(), &issued.extensions);
        let message = format!("n,,\x01auth=Bearer {token}{extensions}\x01\x01");
        Ok((Exchange(issued), message))
    }

    async fn current(&self) -> Result<Arc<Issued>, SecurityError> {
        let now = Instant::now();
        if let Some(issued) = self.source.valid(now) {
            if !issued.is_fresh(now) {
                self.refresh_in_background();
            }
            let Some(patience) = issued.patience(now) else {
                return Ok(issued);
            };
            let _ = timeout(patience, self.turn.lock()).await;
            if let Some(issued) = self.source.valid(Instant::now()) {
                return Ok(issued);
            }
        }
        let _turn = self.turn.lock().await;
        match self.source.valid(Instant::now()) {
            Some(issued) => Ok(issued),
            None => self.source.refresh().await,
        }
    }

    fn refresh_in_background(&self) {
        let Ok(turn) = Arc::clone(&self.turn).try_lock_owned() else {
            return;
        };
        let (source, limit) = (Arc::clone(&self.source), self.refresh_timeout);
        self.tasks.spawn(async move {
            let _turn = turn;
            let trouble = match timeout(limit, source.refresh()).await {
                Ok(Ok(_)) => return,
                Ok(Err(error)) => error.to_string(),
                Err(_) => format!("the token provider gave no answer in {limit:?}"),
            };
            tracing::warn!("{trouble}; the last token serves until it expires");
        });
    }
}

impl Source {
    fn valid(&self, now: Instant) -> Option<Arc<Issued>> {
        self.latest.lock().clone().filter(|it| it.is_valid(now))
    }

    async fn refresh(&self) -> Result<Arc<Issued>, SecurityError> {
        let issued = self.fetch().await.map_err(|error| {
            let message = format!("the token provider failed: {}", with_sources(&*error));
            SecurityError::new(SecurityErrorKind::Token, message)
        })?;
        Ok(Arc::clone(self.latest.lock().insert(Arc::new(issued))))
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

    /// Ends before the session is renewed, so that renewing asks for a new token.
    fn is_fresh(&self, now: Instant) -> bool {
        self.is_valid(now) && now - self.asked_at < self.token.lifetime / 5 * 3
    }

    /// How long a login waits for the next token, since a broker's refusal of this one is final.
    fn patience(&self, now: Instant) -> Option<Duration> {
        let left = self.token.lifetime.saturating_sub(now - self.asked_at);
        (!self.is_fresh(now) && left < LAST_MOMENTS).then_some(left / 2)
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
    use std::future::pending;
    use std::sync::atomic::AtomicUsize;

    use futures_util::FutureExt;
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
        bearer_of(provider)
    }

    fn bearer_of(provider: impl TokenProvider) -> Bearer {
        let mut config = Config::default();
        config.security.sasl_extensions =
            vec![("pool".into(), "a".into()), ("site".into(), "b".into())];
        Bearer::new(&config, Some(Arc::new(provider)), &Tasks::default()).unwrap()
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
