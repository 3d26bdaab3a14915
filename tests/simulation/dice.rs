//! The seeded choices that a run makes.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub trait Dice {
    fn one_in(&mut self, count: u32) -> bool;
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;
    /// Up to `longest` milliseconds. Each order of magnitude is about as likely as the next.
    fn span(&mut self, longest: u64) -> Duration;
    fn patience(&mut self) -> Patience;
}

impl Dice for Rng {
    fn one_in(&mut self, count: u32) -> bool {
        self.u32(..count) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.choice(choices).unwrap().clone()
    }

    fn span(&mut self, longest: u64) -> Duration {
        let ceiling = longest >> self.u32(..=longest.ilog2());
        ms(self.u64(..=ceiling))
    }

    fn patience(&mut self) -> Patience {
        let steps = self.u32(1..=12);
        Patience(self.bool().then_some(steps))
    }
}

/// When a caller drops a future. Odd steps end as it starts to wait, and even ones as it is woken.
#[derive(Clone, Copy, Debug)]
pub struct Patience(Option<u32>);

impl Patience {
    pub const ENDLESS: Self = Self(None);

    /// Gives `None` if the future was dropped.
    pub async fn with<F: Future>(self, future: F) -> Option<F::Output> {
        let (mut future, mut steps) = (pin!(future), 0);
        let mut runs_out = || {
            steps += 1;
            self.0.is_some_and(|last| steps > last)
        };
        poll_fn(|cx| {
            if runs_out() {
                return Poll::Ready(None);
            }
            match future.as_mut().poll(cx) {
                Poll::Pending if runs_out() => Poll::Ready(None),
                polled => polled.map(Some),
            }
        })
        .await
    }
}
