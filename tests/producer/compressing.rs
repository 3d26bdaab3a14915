//! Codecs. Only a runtime with several threads compresses ahead, and its clock can't be paused.

#![cfg(feature = "compression")]

use redial::producer::{Record, TransactionalProducer};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn batches_are_compressed_as_asked() {
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let rig = Rig::new(1, &[("compression.type", codec)]);
        let value = "again and ".repeat(100);
        rig.deliver(Record::to(TOPIC).value(&value)).await.unwrap();
        assert_eq!(
            rig.cluster.batches(TOPIC, 0)[0]
                .header()
                .compression()
                .unwrap()
                .as_str(),
            codec
        );
        assert_eq!(rig.cluster.values(TOPIC, 0), [value]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn batches_that_other_threads_compress_keep_their_order_and_their_numbers() {
    let rig = Rig::new(1, &[("compression.type", "gzip"), ("batch.size", "2000")]);
    rig.deliver_all(0..20_000).await;
    rig.assert_stored(0..20_000);
    let batches = rig.cluster.batches(TOPIC, 0);
    assert!(batches.len() > 100);
    for batch in batches.iter().filter(|it| it.header().record_count > 100) {
        batch.verify_crc().unwrap();
        assert_eq!(batch.header().compression().unwrap().as_str(), "gzip");
        assert_eq!(
            batch.header().base_offset,
            i64::from(batch.header().base_sequence)
        );
    }
}

#[test]
fn a_blocking_pool_that_is_taken_holds_up_no_batch() {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2).max_blocking_threads(1);
    runtime.enable_all().build().unwrap().block_on(async {
        let (_held, released) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || released.recv());
        let rig = Rig::new(1, &[("compression.type", "lz4"), ("batch.size", "2000")]);
        rig.deliver_all(0..2000).await;
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_batch_that_another_thread_compressed_is_split_if_it_is_too_large() {
    // On a busy machine, a failover amid the refusals could leave a batch in doubt.
    let patient = ("liveness.suspect.ms", "off");
    let rig = Rig::new(
        1,
        &[("compression.type", "lz4"), ("batch.size", "4000"), patient],
    );
    rig.cluster.set_max_message_bytes(1000);
    rig.deliver_all(0..5000).await;
    rig.assert_stored(0..5000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn batches_that_other_threads_compress_belong_to_their_transaction() {
    let rig = Rig::new(1, &[("compression.type", "lz4"), ("batch.size", "2000")]);
    let mut config = rig.client.config().producer.clone();
    config.transactional_id = Some("id".into());
    let mut producer = TransactionalProducer::with_config(&rig.client, config).unwrap();
    let transaction = producer.begin().await.unwrap();
    for value in (0..5000).map(|number: u32| number.to_string()) {
        transaction
            .send(Record::to(TOPIC).value(&value))
            .await
            .unwrap();
    }
    transaction.commit().await.unwrap();
    rig.assert_stored(0..5000);
    let batches = rig.cluster.batches(TOPIC, 0);
    assert!(batches.iter().all(|it| it.header().is_transactional));
}
