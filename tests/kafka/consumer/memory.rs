//! What a whole process holds while its application takes no records.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::sleep;

use super::soon;
use crate::support::{Kafka, kcat};

const PARTITIONS: i32 = 1000;
const RECORDS: usize = 15_000;
const RECORD_SIZE: usize = 10_000;

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn a_stalled_application_holds_under_100_mb_of_a_thousand_partitions() {
    // So many partitions would slow down every other user of the shared broker.
    let (kafka, topic) = (Kafka::builder().start().await, "wide");
    let small_files = [("segment.index.bytes", "1024")];
    (kafka.create_topic_with(topic, PARTITIONS, &small_files)).await;
    let value = "x".repeat(RECORD_SIZE);
    let lines: String = (0..RECORDS).map(|key| format!("{key}:{value}\n")).collect();
    let writer = kcat(&kafka.direct()).args(["-P", "-K:", "-t", topic]);
    let once = ["-X", "enable.idempotence=true"];
    writer.args(once).stdin(lines).run().await;

    let mut process = Command::new(env!("CARGO_BIN_EXE_redial"))
        .args(["consume", "-b", &kafka.direct(), "-t", topic])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
    soon(output.next_line()).await.unwrap().unwrap();
    // The pipe is full by now, and fetching goes on until the buffer is too.
    sleep(Duration::from_secs(3)).await;
    for _ in 1..RECORDS {
        assert!(soon(output.next_line()).await.unwrap().unwrap() == value);
    }
    let peak = peak_bytes(process.id().unwrap());
    println!("the process held {peak} bytes at most");
    assert!(peak < 100_000_000, "{peak}");
}

fn peak_bytes(process: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kilobytes = peak.unwrap().trim_end_matches("kB").trim();
    kilobytes.parse::<usize>().unwrap() * 1024
}
