//! Transactions against the test kit, in virtual time. Those in `stories` run on Apache Kafka too.

#![cfg(feature = "testkit")]

mod errors;
mod late;
mod offsets;
mod paths;
mod rig;
mod stories;

/// Makes a test of each story, for each protocol and with each defence that brokers have had.
macro_rules! on_the_kit {
    ($($story:ident)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $story() {
            for release in rig::RELEASES {
                stories::$story(&rig::Rig::new(release).stage).await;
            }
        }
    )*};
}

stories::each!(on_the_kit);
