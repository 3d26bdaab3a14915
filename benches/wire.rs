//! The cost of the wire layer: `cargo bench --bench wire [FILTER]`.
//!
//! The guard's share is the difference between `metadata::guarded` and `metadata::unguarded`.

fn main() {
    // Until it has freed a large block, glibc gives memory back after every sample. That would slow
    // whichever benchmark comes first.
    drop(std::hint::black_box(vec![1_u8; 16 << 20]));
    divan::main();
}

/// Decoding a Metadata reply with this many partitions. Freeing the result is not timed.
#[divan::bench_group(sample_count = 200)]
mod metadata {
    use bytes::Bytes;
    use divan::Bencher;
    use redial::config::Limits;
    use redial::protocol::messages::metadata_response::{
        MetadataResponsePartition, MetadataResponseTopic,
    };
    use redial::protocol::messages::{
        BrokerId, MetadataRequest, MetadataResponse, ResponseHeader, TopicName,
    };
    use redial::protocol::protocol::{Decodable, HeaderVersion};
    use redial::wire;

    const PARTITIONS: [i32; 2] = [10_000, 100_000];
    const PARTITIONS_PER_TOPIC: i32 = 100;
    const VERSION: i16 = 12;

    #[divan::bench(args = PARTITIONS)]
    fn guarded(bencher: Bencher, partitions: i32) {
        let (frame, limits) = (reply(partitions), Limits::default());
        bencher.counter(partitions as u32).bench(|| {
            wire::decode_response::<MetadataRequest>(frame.clone(), VERSION, &limits).unwrap()
        });
    }

    #[divan::bench(args = PARTITIONS)]
    fn unguarded(bencher: Bencher, partitions: i32) {
        let frame = reply(partitions);
        bencher.counter(partitions as u32).bench(|| {
            let mut frame = frame.clone();
            ResponseHeader::decode(&mut frame, MetadataResponse::header_version(VERSION)).unwrap();
            MetadataResponse::decode(&mut frame, VERSION).unwrap()
        });
    }

    fn reply(partitions: i32) -> Bytes {
        let partition = |index: i32| {
            let replicas: Vec<_> = (index..index + 3).map(|id| BrokerId(id % 100)).collect();
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(replicas[0])
                .with_isr_nodes(replicas.clone())
                .with_replica_nodes(replicas)
        };
        let topic = |index| {
            MetadataResponseTopic::default()
                .with_name(Some(TopicName(format!("topic-{index}").into())))
                .with_partitions((0..PARTITIONS_PER_TOPIC).map(partition).collect())
        };
        let topics = (0..partitions / PARTITIONS_PER_TOPIC).map(topic).collect();
        let response = MetadataResponse::default().with_topics(topics);
        let frame = wire::encode_response::<MetadataRequest>(&response, VERSION, 0).unwrap();
        frame.freeze().slice(4..)
    }
}

/// A batch of 500 JSON records of 100 bytes, CRC included.
mod batch {
    use std::hint::black_box;

    use divan::Bencher;
    use divan::counter::BytesCount;
    use redial::config::Compression::{self, Gzip, Lz4, Snappy, Zstd};
    use redial::config::Limits;
    use redial::wire::records::{Batch, BatchBuilder, Batches};

    const CODECS: [Compression; 5] = [Compression::None, Gzip, Snappy, Lz4, Zstd];
    const RECORDS: usize = 500;
    const RECORD_BYTES: usize = 100;

    #[divan::bench(args = CODECS)]
    fn encode(bencher: Bencher, codec: Compression) {
        let values = values();
        counted(bencher).bench(|| build(black_box(&values), codec));
    }

    #[divan::bench(args = CODECS)]
    fn decode(bencher: Bencher, codec: Compression) {
        let (bytes, limits) = (build(&values(), codec).into_bytes(), Limits::default());
        counted(bencher).bench(|| {
            let batch = Batches::new(bytes.clone()).next().unwrap().unwrap();
            batch.verify_crc().unwrap();
            for record in &batch.records(&limits).unwrap() {
                black_box(record);
            }
        });
    }

    fn counted<'a, 'b>(bencher: Bencher<'a, 'b>) -> Bencher<'a, 'b> {
        let bytes = BytesCount::new(RECORDS * RECORD_BYTES);
        bencher.counter(RECORDS).counter(bytes)
    }

    fn values() -> Vec<String> {
        let mut random = fastrand::Rng::with_seed(0);
        let value = |id| {
            let (user, cents) = (random.u64(..), random.u16(..));
            let fields =
                format!(r#""id":{id},"user":"{user:016x}","cents":{cents},"state":"paid""#);
            format!("{{{fields:width$}}}", width = RECORD_BYTES - 2)
        };
        (0..RECORDS).map(value).collect()
    }

    fn build(values: &[String], codec: Compression) -> Batch {
        let mut builder = BatchBuilder::with_capacity(64 << 10);
        for (timestamp, value) in (1_700_000_000_000..).zip(values) {
            builder.push(timestamp, None, Some(value.as_bytes()), []);
        }
        builder.finish(codec).unwrap()
    }
}

/// 1,000 small requests on one loopback connection to the test kit, with this many in flight.
/// The time includes the fake broker's.
#[divan::bench_group(sample_count = 20)]
mod connection {
    use std::collections::VecDeque;

    use divan::Bencher;
    use redial::protocol::messages::HeartbeatRequest;
    use redial::testkit::Network;
    use redial::{Client, Target};

    const REQUESTS: usize = 1000;

    #[divan::bench(args = [1, 5, 100])]
    fn pipelined(bencher: Bencher, in_flight: usize) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        let _context = runtime.enter();
        let network = Network::loopback().unwrap();
        let cluster = network.cluster(1);
        let mut config = cluster.config();
        config.max_in_flight_requests_per_connection = in_flight;
        let client = runtime.block_on(network.client(config).connect()).unwrap();

        let run = || runtime.block_on(exchange(&client, in_flight));
        run();
        bencher.counter(REQUESTS).bench_local(run);
    }

    async fn exchange(client: &Client, in_flight: usize) {
        let channel = client.channel(Target::Broker(1)).await.unwrap();
        let (request, version) = (HeartbeatRequest::default(), *channel.versions().end());
        let mut replies = VecDeque::with_capacity(in_flight);
        for _ in 0..REQUESTS {
            replies.push_back(channel.submit(&request, version).await.unwrap());
            if replies.len() == in_flight {
                replies.pop_front().unwrap().await.unwrap();
            }
        }
        for reply in replies {
            reply.await.unwrap();
        }
    }
}
