//! A service that reads orders and writes an invoice for each, until Ctrl-C.
//!
//! ```sh
//! KAFKA_BOOTSTRAP_SERVERS=localhost KAFKA_GROUP_ID=billing cargo run --example service
//! ```

use std::error::Error;

use redial::Client;
use redial::config::Loader;
use redial::consumer::{Consumer, Start};
use redial::producer::{Producer, Record};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::connect(Loader::new().env("KAFKA_")?.load()?).await?;
    let producer = Producer::new(&client);
    let mut consumer = Consumer::new(&client);
    consumer.subscribe(["orders"], Start::Stored)?;

    let mut stop = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        let orders = tokio::select! {
            orders = consumer.recv_batch() => orders?,
            _ = &mut stop => break,
        };
        let mut deliveries = Vec::new();
        for order in &orders {
            let invoice = Record::to("invoices").value(order.value.unwrap_or_default());
            deliveries.push(producer.send(invoice).await?);
        }
        // The next receiving call lets these orders be committed, so their invoices come first.
        for delivery in deliveries {
            delivery.await?;
        }
    }
    consumer.close().await?;
    producer.close().await;
    Ok(())
}
