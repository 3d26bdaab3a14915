//! Writes the whole input as one transaction.

use futures_util::FutureExt;
use redial::Client;
use redial::producer::TransactionalProducer;

use super::{Args, Pump, Sink};
use crate::interrupts::Interrupts;
use crate::{Failure, output};

pub async fn run(client: Client, args: Args, mut interrupts: Interrupts) -> Result<(), Failure> {
    let mut producer = TransactionalProducer::new(&client)?;
    let result = tokio::select! {
        biased;
        () = interrupts.next() => None,
        result = write(&mut producer, &client, args) => Some(result),
    };
    let end = async {
        let result = match result {
            Some(result) => result,
            None => {
                output::note(
                    "Ending the transaction. Interrupt again to leave that to the broker.",
                );
                // The commit may have been under way.
                let outcome = producer.retry_commit().await;
                outcome.map_err(|error| Failure::failed(format!("interrupted: {error}")))
            }
        };
        // A commit that is still in doubt has had its time.
        if producer.retry_commit().now_or_never().is_some() {
            producer.close().await;
        }
        result
    };
    tokio::select! {
        biased;
        result = end => result,
        () = interrupts.next() => Err(Failure::failed("interrupted before the transaction's end was confirmed")),
    }
}

async fn write(
    producer: &mut TransactionalProducer,
    client: &Client,
    args: Args,
) -> Result<(), Failure> {
    let transaction = producer.begin().await.map_err(Failure::failed)?;
    let mut pump = Pump::new(client, Sink::Transaction(&transaction), args);
    let result = pump.run().await;
    let tally = pump.tally;
    tally.erase_progress();
    result?;
    if tally.has_failures() || tally.is_unread() {
        let cause = match transaction.flush().await {
            Err(error) => error.to_string(),
            Ok(()) if tally.is_unread() => "stdout was closed".into(),
            Ok(()) => "a record has failed".into(),
        };
        return Err(Failure::failed(format!("nothing is committed: {cause}")));
    }
    // Ctrl-C also ends the program that writes the input. This lets the signal be seen first.
    tokio::task::yield_now().await;
    let not_committed = |error| Failure::failed(format!("the commit failed: {error}"));
    transaction.commit().await.map_err(not_committed)?;
    tally.conclude(0)
}
