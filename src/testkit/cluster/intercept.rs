//! Lets a test see requests, and decide what becomes of them.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Request;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Cluster;
use super::connection::{Hangup, Incoming};
use crate::config::Limits;
use crate::wire;

/// A request, as a broker read it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call<R> {
    /// The id of the broker.
    pub broker: i32,
    /// Which of the cluster's connections it came on, counting from 1.
    pub connection: u64,
    /// The version of the API.
    pub version: i16,
    /// The client's `client.id`.
    pub client_id: String,
    /// When the broker got to it.
    pub at: Instant,
    /// The request itself.
    pub request: R,
}

/// What a broker does with an intercepted request.
///
/// For an API that the fake doesn't implement, only `Reply`, `Raw` and `Hang` keep the connection.
#[non_exhaustive]
pub enum Action<R: Request> {
    /// Leaves it to the next interceptor, or to the broker.
    Pass,
    /// Answers with this error, for every partition if it names any, and changes nothing.
    Error(ResponseError),
    /// Carries it out, but answers with this error.
    ErrorAfter(ResponseError),
    /// Answers with this, and changes nothing.
    Reply(R::Response),
    /// Carries it out, and changes the response. [`Action::edit`] makes one.
    #[non_exhaustive]
    Edit(Edit<R::Response>),
    /// Writes these bytes with no length or header, and changes nothing.
    Raw(Bytes),
    /// Closes the connection, and changes nothing.
    Close,
    /// Carries it out, and closes the connection in place of the reply.
    DropReply,
    /// Ignores it, and all that follows on its connection.
    Hang,
    /// Waits, then carries it out.
    Delay(Duration),
    /// Carries it out, then waits before it replies.
    DelayReply(Duration),
}

type Edit<T> = Box<dyn FnOnce(&mut T) + Send>;

impl<R: Request> Action<R> {
    /// Carries the request out, and lets `edit` change the response.
    pub fn edit(edit: impl FnOnce(&mut R::Response) + Send + 'static) -> Self {
        Self::Edit(Box::new(edit))
    }
}

impl<R: Request> fmt::Debug for Action<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pass => f.write_str("Pass"),
            Self::Error(error) => write!(f, "Error({error:?})"),
            Self::ErrorAfter(error) => write!(f, "ErrorAfter({error:?})"),
            Self::Reply(_) => f.write_str("Reply(..)"),
            Self::Edit(_) => f.write_str("Edit(..)"),
            Self::Raw(bytes) => write!(f, "Raw({bytes:?})"),
            Self::Close => f.write_str("Close"),
            Self::DropReply => f.write_str("DropReply"),
            Self::Hang => f.write_str("Hang"),
            Self::Delay(delay) => write!(f, "Delay({delay:?})"),
            Self::DelayReply(delay) => write!(f, "DelayReply({delay:?})"),
        }
    }
}

/// An [`Action`] other than `Pass`, without its request's type.
pub(super) enum Plan {
    Error(ResponseError),
    ErrorAfter(ResponseError),
    Send(Bytes),
    Edit(EditFrame),
    Close,
    DropReply,
    Hang,
    Delay(Duration),
    DelayReply(Duration),
}

type EditFrame = Box<dyn FnOnce(&Incoming, Bytes) -> Result<Bytes, Hangup> + Send>;

impl Plan {
    fn of<R: Request + 'static>(
        action: Action<R>,
        incoming: &Incoming,
    ) -> Result<Option<Self>, Hangup> {
        Ok(Some(match action {
            Action::Pass => return Ok(None),
            Action::Error(error) => Self::Error(error),
            Action::ErrorAfter(error) => Self::ErrorAfter(error),
            Action::Reply(response) => Self::Send(incoming.encode::<R>(&response)?),
            Action::Edit(edit) => Self::Edit(Box::new(|incoming, frame| {
                edit_frame::<R>(edit, incoming, frame)
            })),
            Action::Raw(bytes) => Self::Send(bytes),
            Action::Close => Self::Close,
            Action::DropReply => Self::DropReply,
            Action::Hang => Self::Hang,
            Action::Delay(delay) => Self::Delay(delay),
            Action::DelayReply(delay) => Self::DelayReply(delay),
        }))
    }
}

fn edit_frame<R: Request>(
    edit: Edit<R::Response>,
    incoming: &Incoming,
    frame: Bytes,
) -> Result<Bytes, Hangup> {
    let offered = incoming
        .shared
        .lock()
        .versions
        .offers(R::KEY, incoming.version());
    // There is no response to `acks=0`, and the one to an unknown version has another layout.
    if frame.is_empty() || !offered {
        return Ok(frame);
    }
    let unprefixed = frame.slice(size_of::<i32>()..);
    let mut response =
        wire::decode_response::<R>(unprefixed, incoming.response_version(), &Limits::default())?;
    edit(&mut response);
    Ok(incoming.encode::<R>(&response)?)
}

type Decide = dyn FnMut(&Incoming) -> Result<Option<Plan>, Hangup> + Send;
type Hooks = Mutex<Vec<Arc<Hook>>>;

struct Hook {
    key: i16,
    decide: Mutex<Box<Decide>>,
}

#[derive(Default)]
pub(super) struct Interceptors(Arc<Hooks>);

impl Interceptors {
    pub fn plan(&self, incoming: &Incoming) -> Result<Option<Plan>, Hangup> {
        // A copy, so that an interceptor can add and remove others.
        let hooks = self.0.lock().clone();
        let mut hooks = hooks.iter().filter(|hook| hook.key == incoming.key());
        hooks
            .find_map(|hook| hook.decide.lock()(incoming).transpose())
            .transpose()
    }
}

/// An interceptor in place. Dropping this leaves it there.
#[derive(Clone, Debug)]
pub struct Interceptor {
    hooks: Weak<Hooks>,
    hook: Weak<Hook>,
}

impl Interceptor {
    /// Takes the interceptor away.
    pub fn remove(&self) {
        if let (Some(hooks), Some(hook)) = (self.hooks.upgrade(), self.hook.upgrade()) {
            hooks.lock().retain(|other| !Arc::ptr_eq(other, &hook));
        }
    }
}

/// The requests of one API, from [`Cluster::spy`].
#[derive(Clone, Debug)]
pub struct Spy<R>(Arc<Mutex<Vec<Call<R>>>>);

impl<R: Clone> Spy<R> {
    /// Every request so far, in the order that the brokers got to them.
    pub fn calls(&self) -> Vec<Call<R>> {
        self.0.lock().clone()
    }
}

/// Interceptors.
impl Cluster {
    /// Asks `decide` about every `R`, on any broker. The first interceptor that doesn't pass wins.
    ///
    /// The brokers start to offer `R` if the fake doesn't implement it. `decide` may change the
    /// cluster, but a handle that it holds keeps the network running until it is removed.
    pub fn intercept<R: Request + 'static>(
        &self,
        decide: impl FnMut(&Call<R>) -> Action<R> + Send + 'static,
    ) -> Interceptor {
        self.shared.lock().versions.extend_to(R::KEY);
        let (hooks, hook) = (&self.shared.interceptors.0, Hook::new(decide));
        let interceptor = Interceptor {
            hooks: Arc::downgrade(hooks),
            hook: Arc::downgrade(&hook),
        };
        hooks.lock().push(hook);
        interceptor
    }

    /// Applies `action` to the next `R` only. Several calls line up.
    pub fn intercept_next<R: Request<Response: Send> + 'static>(&self, action: Action<R>) {
        let mut action = Some(action);
        self.intercept(move |_| action.take().unwrap_or(Action::Pass));
    }

    /// Keeps every `R` from now on, intercepted or not.
    pub fn spy<R: Request + Clone + Send + 'static>(&self) -> Spy<R> {
        let calls = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::downgrade(&calls);
        let hook = Hook::new(move |call: &Call<R>| {
            if let Some(calls) = kept.upgrade() {
                calls.lock().push(call.clone());
            }
            Action::Pass
        });
        self.shared.interceptors.0.lock().insert(0, hook);
        Spy(calls)
    }
}

impl Hook {
    fn new<R: Request + 'static>(
        mut decide: impl FnMut(&Call<R>) -> Action<R> + Send + 'static,
    ) -> Arc<Self> {
        let decide = move |incoming: &Incoming| {
            let call = Call {
                broker: incoming.broker,
                connection: incoming.connection,
                version: incoming.version(),
                client_id: incoming.client_id().to_owned(),
                at: Instant::now(),
                request: incoming.decode()?,
            };
            Plan::of(decide(&call), incoming)
        };
        Arc::new(Self {
            key: R::KEY,
            decide: Mutex::new(Box::new(decide)),
        })
    }
}
