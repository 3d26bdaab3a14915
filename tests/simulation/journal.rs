//! The log of the client, the test kit and the simulation, in one text with virtual times.
//!
//! It listens to `tracing`, so keeping it starts no task and changes nothing in a run.

use std::cell::RefCell;
use std::fmt::{Debug, Write};

use tokio::time::Instant;
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber, span};

#[derive(Default)]
struct Journal {
    began: Option<Instant>,
    text: String,
}

thread_local! {
    static JOURNAL: RefCell<Option<Journal>> = const { RefCell::new(None) };
}

pub fn install() {
    tracing::subscriber::set_global_default(Scribe).unwrap();
}

/// Gives the result of `work`, and all that this thread logged meanwhile.
pub fn keep<T>(work: impl FnOnce() -> T) -> (T, String) {
    JOURNAL.set(Some(Journal::default()));
    (work(), JOURNAL.take().unwrap().text)
}

pub fn is_kept() -> bool {
    JOURNAL.with_borrow(Option::is_some)
}

struct Scribe;

impl Subscriber for Scribe {
    fn register_callsite(&self, _: &Metadata<'_>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && is_kept()
    }

    fn event(&self, event: &Event<'_>) {
        JOURNAL.with_borrow_mut(|journal| {
            let Some(Journal { began, text }) = journal else {
                return;
            };
            let seconds = began.get_or_insert_with(Instant::now).elapsed();
            let source = event.metadata().target().rsplit("::").next().unwrap();
            write!(text, "{:8.3} {source:10}", seconds.as_secs_f64()).unwrap();
            event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
                "message" => write!(text, " {value:?}").unwrap(),
                name => write!(text, " {name}={value:?}").unwrap(),
            });
            text.push('\n');
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        unreachable!("no span is enabled")
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
