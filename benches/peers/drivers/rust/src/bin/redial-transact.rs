//! redial's driver for the benchmark of transactions: `redial-transact transact BOOTSTRAP TOPIC`.

use redial::producer::{Record, TransactionalProducer};
use redial::{Client, Config};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, _, servers, topic] = &Vec::from_iter(std::env::args())[..] else {
        return Err("benches/peers/run starts this".into());
    };
    let config = Config::new(servers)?.with("transactional.id", topic)?;
    let mut producer = TransactionalProducer::new(&Client::new(config)?)?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let (transactions, records) = line.split_once(' ').ok_or("a line has two numbers")?;
        for _ in 0..transactions.parse()? {
            let transaction = producer.begin().await?;
            for _ in 0..records.parse()? {
                transaction
                    .send(Record::to(topic).value(&[b'x'; 100]))
                    .await?;
            }
            transaction.commit().await?;
        }
        println!("done");
    }
    Ok(())
}
