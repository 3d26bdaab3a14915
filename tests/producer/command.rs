//! `redial produce`, against the test kit on loopback.

use std::process::{Output, Stdio};

use bytes::Bytes;
use redial::protocol::messages::{ApiKey, ProduceRequest};
use redial::testkit::{Action, Cluster, Network};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::memory::{MIB, peak};
use crate::rig::{TOPIC, assert_says, ms};

struct Shell {
    _network: Network,
    cluster: Cluster,
}

impl Shell {
    fn new() -> Self {
        let network = Network::loopback().unwrap();
        let cluster = network.cluster(1);
        cluster.create_topic(TOPIC, 1);
        Self {
            _network: network,
            cluster,
        }
    }

    fn start(&self, args: &[&str]) -> Child {
        let config = self.cluster.config();
        let mut command = Command::new(env!("CARGO_BIN_EXE_redial"));
        command.args(["produce", "-b", &config.bootstrap_servers[0].to_string()]);
        command.args(["-X", &format!("dns.servers={}", config.dns_servers[0])]);
        command.args(["-X", "dns.resolver=builtin"]);
        // A runtime that read this would panic.
        command.env("TOKIO_WORKER_THREADS", "0");
        if !args.contains(&"-t") {
            command.args(["-t", TOPIC]);
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.args(args).kill_on_drop(true).spawn().unwrap()
    }

    async fn run(&self, args: &[&str], input: &[u8]) -> Output {
        let mut child = self.start(args);
        let mut stdin = child.stdin.take().unwrap();
        // The command may end without reading it all.
        let write = async move { stdin.write_all(input).await.ok() };
        tokio::join!(write, finish(child)).1
    }

    async fn wait_for_requests(&self, count: usize) {
        let arrival = async {
            while self.cluster.requests(ApiKey::Produce) < count {
                sleep(ms(5)).await;
            }
        };
        patiently(arrival).await;
    }
}

/// Guards against a hang, and allows for a very slow machine.
async fn patiently<T>(work: impl Future<Output = T>) -> T {
    timeout(ms(100_000), work).await.expect("it hangs")
}

async fn finish(child: Child) -> Output {
    patiently(child.wait_with_output()).await.unwrap()
}

async fn write(child: &mut Child, text: &str) {
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(text.as_bytes())
        .await
        .unwrap();
}

async fn interrupt(child: &Child) {
    let kill = format!("kill -s INT {}", child.id().unwrap());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .await
            .unwrap()
            .success()
    );
}

fn report(output: &Output) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect()
}

#[track_caller]
fn assert_ends(output: &Output, status: i32, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    assert_says(&stderr, words);
}

#[tokio::test]
async fn any_bytes_make_a_line_and_the_end_of_input_flushes() {
    let shell = Shell::new();
    let output = shell
        .run(&["-X", "linger.ms=110000"], b"a\r\n\n\xff\0\nlast")
        .await;
    assert_ends(&output, 0, "");
    assert!(output.stdout.is_empty());
    assert_eq!(
        shell.cluster.values(TOPIC, 0),
        [&b"a\r"[..], b"", b"\xff\0", b"last"]
    );
}

#[tokio::test]
async fn the_key_ends_at_the_first_separator() {
    let shell = Shell::new();
    shell.cluster.grow_topic(TOPIC, 3);
    assert_ends(
        &shell
            .run(&["-K", r"\t", "-p", "2"], b"k\tv\tw\nbare\n\t\n")
            .await,
        0,
        "",
    );
    let stored = shell
        .cluster
        .records(TOPIC, 2)
        .into_iter()
        .map(|it| (it.key, it.value.unwrap()));
    let expected = [(Some("k"), "v\tw"), (None, "bare"), (Some(""), "")];
    let expected = expected.map(|(key, value)| (key.map(Bytes::from), Bytes::from(value)));
    assert_eq!(Vec::from_iter(stored), expected);
}

#[tokio::test]
async fn json_asks_for_the_report() {
    let output = Shell::new().run(&["--json"], b"x\n").await;
    assert_eq!(output.stdout, b"{\"partition\":0,\"offset\":0}\n");
}

#[tokio::test]
async fn the_report_answers_each_line_before_the_next_comes() {
    let shell = Shell::new();
    let mut child = shell.start(&["--report"]);
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for offset in 0..3 {
        write(&mut child, "x\n").await;
        let line = patiently(lines.next_line()).await.unwrap().unwrap();
        assert_eq!(
            line,
            json!({ "partition": 0, "offset": offset }).to_string()
        );
    }
    // Nobody reads the report any more, but the records still count.
    drop(lines);
    write(&mut child, "x\nx\n").await;
    assert_ends(&finish(child).await, 0, "");
    assert_eq!(shell.cluster.values(TOPIC, 0).len(), 5);
}

#[tokio::test]
async fn it_ends_with_the_reader_of_the_report_though_the_input_does_not() {
    let shell = Shell::new();
    let mut child = shell.start(&["--report"]);
    drop(child.stdout.take());
    write(&mut child, "x\n").await;
    let _open = child.stdin.take();
    assert_ends(&finish(child).await, 0, "");
    assert_eq!(shell.cluster.values(TOPIC, 0).len(), 1);
}

#[tokio::test]
async fn input_that_is_left_when_the_reader_of_the_report_goes_is_named() {
    let shell = Shell::new();
    let mut child = shell.start(&["--report", "-X", "buffer.memory=100000"]);
    drop(child.stdout.take());
    let mut stdin = child.stdin.take().unwrap();
    let input = format!("{}\n", "x".repeat(999)).repeat(10_000);
    let (written, output) = tokio::join!(stdin.write_all(input.as_bytes()), finish(child));
    assert!(written.is_err());
    let next = shell.cluster.values(TOPIC, 0).len() + 1;
    let warning =
        format!("warning: stdout was closed, so the input from line {next} on was not sent\n");
    assert_eq!(String::from_utf8_lossy(&output.stderr), warning);
    assert!(output.status.success());
}

#[tokio::test]
async fn failed_lines_are_reported_in_place_and_counted() {
    let shell = Shell::new();
    shell.cluster.set_max_message_bytes(500);
    let [endless, long, refused] = [1_000_000, 990, 600].map(|size| "x".repeat(size));
    let input = format!("a\n{endless}\nb\n{long}\n{refused}\nc\n");
    let output = shell
        .run(
            &["--report", "-X", "max.request.size=1000"],
            input.as_bytes(),
        )
        .await;
    assert_ends(&output, 1, "3 of 6 records failed");
    assert_ends(
        &output,
        1,
        "line 2: the line is longer than max.request.size",
    );
    let report = report(&output);
    assert_eq!(
        [0, 2, 5].map(|line| report[line]["offset"].as_i64()),
        [0, 1, 2].map(Some)
    );
    assert_says(&report[3]["error"], "max.request.size");
    assert_says(&report[4]["error"], "max.message.bytes");
    assert_eq!(shell.cluster.values(TOPIC, 0), ["a", "b", "c"]);
}

#[tokio::test]
async fn a_full_buffer_fails_no_line() {
    let shell = Shell::new();
    let lines: Vec<_> = (0..20_000).map(|number| number.to_string()).collect();
    let args = [
        "-X",
        "buffer.memory=5000",
        "-X",
        "max.block.ms=0",
        "-X",
        "linger.ms=110000",
    ];
    assert_ends(&shell.run(&args, lines.join("\n").as_bytes()).await, 0, "");
    assert_eq!(shell.cluster.values(TOPIC, 0), lines);
}

#[tokio::test]
async fn mistakes_are_named() {
    let shell = Shell::new();
    assert_ends(
        &shell.run(&["-t", "a b"], b"x\n").await,
        2,
        "not a topic's name",
    );
    assert_ends(&shell.run(&["-K", ""], b"").await, 2, "--key-separator");
    let output = shell
        .run(&["-t", "odrers", "-X", "max.block.ms=0"], b"x\n")
        .await;
    assert_ends(&output, 1, "topic odrers does not exist");
}

#[tokio::test]
async fn an_interrupt_flushes() {
    let shell = Shell::new();
    let mut child = shell.start(&["-X", "linger.ms=110000", "-X", "batch.size=100"]);
    // The first line fills a batch, which shows that the second has been read too.
    write(&mut child, &format!("{}\nlingers\n", "x".repeat(100))).await;
    shell.wait_for_requests(1).await;
    let _still_open = child.stdin.take();
    interrupt(&child).await;
    assert_ends(&finish(child).await, 0, "");
    assert_eq!(shell.cluster.values(TOPIC, 0)[1], "lingers");
}

async fn interrupt_twice(child: &mut Child) {
    interrupt(child).await;
    let mut stderr = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    while !patiently(stderr.next_line())
        .await
        .unwrap()
        .unwrap()
        .contains("Interrupt again")
    {}
    interrupt(child).await;
}

#[tokio::test]
async fn interrupts_are_heard_while_nobody_reads_the_report() {
    let shell = Shell::new();
    let mut child = shell.start(&["--report"]);
    write(&mut child, &"\n".repeat(20_000)).await;
    shell.wait_for_requests(1).await;
    interrupt_twice(&mut child).await;
    assert!(patiently(child.wait()).await.unwrap().code().is_some());
}

#[tokio::test]
async fn a_second_interrupt_abandons_and_counts() {
    let shell = Shell::new();
    shell.cluster.intercept::<ProduceRequest>(|_| Action::Hang);
    let mut child = shell.start(&[]);
    write(&mut child, "a\nb\n").await;
    shell.wait_for_requests(1).await;
    interrupt_twice(&mut child).await;
    assert_ends(
        &finish(child).await,
        1,
        "2 of 2 records failed; 2 may have been written",
    );
}

#[tokio::test]
async fn with_the_cluster_down_input_waits_and_memory_is_bounded() {
    for line in ["\n".to_owned(), "x".repeat(30) + "\n"] {
        let shell = Shell::new();
        shell.cluster.broker(1).kill();
        let mut child = shell.start(&["--report", "-X", "buffer.memory=8388608"]);
        let id = child.id().unwrap().to_string();
        // A debug build is large, so the count starts once the command has dialled.
        write(&mut child, &line).await;
        let mut stderr = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        patiently(stderr.next_line()).await.unwrap().unwrap();
        let before = peak(&id);

        let input = line.repeat(32 * MIB / line.len());
        assert!(timeout(ms(2000), write(&mut child, &input)).await.is_err());
        assert!(peak(&id) - before < (8 + 12) * MIB);
    }
}

mod in_a_transaction {
    use redial::protocol::ResponseError::NotCoordinator;
    use redial::protocol::messages::EndTxnRequest;

    use super::*;

    const ID: [&str; 2] = ["-X", "transactional.id=loader"];

    /// What a `read_committed` consumer gets, which is nothing at all behind an open transaction.
    fn committed(shell: &Shell) -> Vec<Bytes> {
        shell.cluster.append(TOPIC, 0, ["end"]);
        let records = shell.cluster.committed_records(TOPIC, 0).into_iter();
        records.flat_map(|it| it.value).collect()
    }

    #[tokio::test]
    async fn the_input_is_committed_at_its_end() {
        let shell = Shell::new();
        for input in ["a\nb\n", "", "c"] {
            let output = shell.run(&ID, input.as_bytes()).await;
            assert!(
                output.status.success() && output.stderr.is_empty(),
                "{output:?}"
            );
        }
        assert_eq!(committed(&shell), ["a", "b", "c", "end"]);
    }

    #[tokio::test]
    async fn one_failure_aborts_it_without_waiting_for_more_input() {
        let long = "x".repeat(300);
        for (extra, bad, words) in [
            (
                ["-X", "max.request.size=200"],
                &*long,
                "line 2: the record takes",
            ),
            (
                ["-X", "batch.size=0"],
                &*long,
                "line 2: topic orders, partition 0: MessageTooLarge",
            ),
            (["--input", "json"], "{", "line 2: "),
        ] {
            let shell = Shell::new();
            shell.cluster.set_max_message_bytes(200);
            let mut child = shell.start(&[ID, extra].concat());
            let mut stdin = child.stdin.take().unwrap();
            stdin.write_all(b"{\"value\":\"a\"}\n").await.unwrap();
            shell.wait_for_requests(1).await;
            stdin
                .write_all(format!("{bad}\n").as_bytes())
                .await
                .unwrap();
            let output = finish(child).await;
            let stderr = String::from_utf8(output.stderr).unwrap();
            assert_eq!(output.status.code(), Some(1), "{stderr}");
            assert_says(&stderr, words);
            assert_says(&stderr, "nothing is committed");
            assert_eq!(committed(&shell), ["end"]);
        }
    }

    #[tokio::test]
    async fn an_interrupt_aborts_it_even_if_the_input_ends_too() {
        let shell = Shell::new();
        let mut child = shell.start(&ID);
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(b"a\n").await.unwrap();
        shell.wait_for_requests(1).await;
        interrupt(&child).await;
        drop(stdin);
        let output = finish(child).await;
        assert_eq!(output.status.code(), Some(1));
        assert_says(
            &String::from_utf8_lossy(&output.stderr),
            "the transaction was aborted",
        );
        assert_eq!(committed(&shell), ["end"]);
    }

    #[tokio::test]
    async fn a_commit_without_an_answer_says_that_it_may_have_happened() {
        let shell = Shell::new();
        (shell.cluster).intercept::<EndTxnRequest>(|_| Action::ErrorAfter(NotCoordinator));
        let args = [ID, ["-X", "max.block.ms=10000"]].concat();
        let output = shell.run(&args, b"a\n").await;
        assert_eq!(output.status.code(), Some(1));
        assert_says(
            &String::from_utf8_lossy(&output.stderr),
            "may have been committed",
        );
    }

    #[tokio::test]
    async fn settings_that_rule_it_out_are_a_usage_error() {
        let output = Shell::new()
            .run(&[ID, ["-X", "acks=1"]].concat(), b"a\n")
            .await;
        assert_eq!(output.status.code(), Some(2));
        assert_says(&String::from_utf8_lossy(&output.stderr), "needs acks=all");
    }
}

#[tokio::test]
async fn with_a_codec_the_lines_keep_their_order() {
    let shell = Shell::new();
    let lines = Vec::from_iter((0..5000).map(|number: u32| number.to_string()));
    let args = ["-z", "lz4", "-X", "batch.size=2000"];
    let output = shell.run(&args, lines.join("\n").as_bytes()).await;
    assert!(output.status.success(), "{output:?}");
    assert_eq!(shell.cluster.values(TOPIC, 0), lines);
}
