//! Runs a future in virtual time, and notices a panic in any task, leaked memory or a hang.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Once, mpsc};
use std::time::Duration;
use std::{io, process, thread};

use tokio::runtime::Builder;

use crate::journal;

/// Real time. It guards against a task that spins, and so keeps the virtual clock from moving.
const PATIENCE: Duration = Duration::from_secs(300);

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Gives the future's output, or what went wrong first.
pub fn run<F: Future<Output: Copy>>(make: impl Fn() -> F) -> Result<F::Output, String> {
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| {
        journal::install();
        intercept_panics();
    });

    // What a thread or a process allocates once is not a leak, and doesn't come back.
    let mut leaked = 0;
    for _ in 0..3 {
        let mut outcome = None;
        leaked = allocation_counter::measure(|| outcome = Some(run_once(make()))).bytes_current;
        let output = outcome.expect("the closure has run")?;
        if leaked <= 0 || journal::is_kept() {
            return Ok(output);
        }
    }
    Err(format!("{leaked} bytes are never freed"))
}

fn run_once<F: Future>(future: F) -> Result<F::Output, String> {
    INSIDE.set(true);
    let output = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(future)
    }));
    INSIDE.set(false);
    match (FIRST_PANIC.take(), output) {
        (None, Ok(output)) => Ok(output),
        (reason, _) => Err(reason.unwrap_or_default()),
    }
}

/// Tokio swallows the panic of a task that nobody joins.
fn intercept_panics() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !INSIDE.get() {
            return usual(panic);
        }
        let reason = panic.to_string().replace('\n', " ");
        tracing::error!("{reason}");
        FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert(reason));
    }));
}

/// Names the seed and ends the process, unless the result is dropped in time.
pub fn watch(seed: u64) -> impl Sized {
    let (guard, dropped) = mpsc::channel::<()>();
    thread::spawn(move || {
        if dropped.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            // Not `eprintln!`, whose output the test harness would hold back.
            let _ = writeln!(io::stderr(), "seed {seed} fails: it never ends");
            process::exit(1);
        }
    });
    guard
}
