//! A service with eight workers. It invoices orders, sends those that it can't to a dead-letter
//! topic, commits only what is finished, and shows its lag at `http://127.0.0.1:8080`.
//!
//! ```sh
//! KAFKA_BOOTSTRAP_SERVERS=localhost KAFKA_GROUP_ID=billing cargo run --example workers
//! ```

use std::error::Error;
use std::time::Duration;

use redial::Client;
use redial::config::Loader;
use redial::consumer::{self, Consumer, Handle, Start};
use redial::producer::{Header, Producer, Record};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const WORKERS: usize = 8;

#[tokio::main]
async fn main() -> Result {
    let client = Client::new(Loader::new().env("KAFKA_")?.load()?)?;
    let address = std::env::var("HEALTH").unwrap_or("127.0.0.1:8080".into());
    let (listener, consumer) = (TcpListener::bind(address).await?, subscribe(&client)?);
    tokio::spawn(show_lag(listener, consumer.handle().clone()));
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    serve(consumer, Producer::new(&client), stop).await
}

fn subscribe(client: &Client) -> Result<Consumer> {
    let mut config = client.config().consumer.clone();
    // Receiving an order is not enough for it to be committed.
    config.enable_auto_offset_store = false;
    let consumer = Consumer::with_config(client, config)?;
    consumer.subscribe(["orders"], Start::Stored)?;
    Ok(consumer)
}

async fn serve(
    mut consumer: Consumer,
    producer: Producer,
    stop: impl Future<Output = ()>,
) -> Result {
    let (mut workers, mut stop) = (JoinSet::new(), std::pin::pin!(stop));
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(done) = workers.join_next() => done??,
            order = consumer.recv(), if workers.len() < WORKERS => {
                workers.spawn(work(order?, consumer.handle().clone(), producer.clone()));
            }
        }
    }
    workers.join_all().await.into_iter().collect::<Result>()?;
    Ok(consumer.close_within(Duration::from_secs(10)).await?)
}

async fn work(order: consumer::Record, consumer: Handle, producer: Producer) -> Result {
    let delivery = match invoice(order.value().unwrap_or_default()).await {
        Ok(text) => {
            producer
                .send(Record::to("invoices").maybe_key(order.key()).value(&text))
                .await?
        }
        Err(error) => {
            let reason = error.to_string();
            let headers = [Header::new("error", &reason)];
            producer
                .send(Record::to("dead-orders").copy_of(&order).headers(&headers))
                .await?
        }
    };
    delivery.await?;
    Ok(consumer.acknowledge(&order)?)
}

/// Stands for a call to another service, which takes longer for some orders than for others.
async fn invoice(order: &[u8]) -> Result<String> {
    let number: u64 = str::from_utf8(order)?.parse()?;
    tokio::time::sleep(Duration::from_millis(number % 7 * 5)).await;
    Ok(format!("invoice {number}"))
}

async fn show_lag(listener: TcpListener, consumer: Handle) -> Result {
    loop {
        let mut socket = BufReader::new(listener.accept().await?.0);
        let page = format!("HTTP/1.0 200 OK\r\n\r\nlag {}\n", consumer.stats().lag());
        tokio::spawn(async move {
            socket.fill_buf().await?;
            socket.write_all(page.as_bytes()).await
        });
    }
}

#[cfg(test)]
mod tests;
