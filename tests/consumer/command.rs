//! `redial consume`, against the test kit on loopback.

use std::process::Stdio;
use std::time::Duration;

use redial::config::Compression;
use redial::protocol::ResponseError;
use redial::protocol::messages::{ApiKey, JoinGroupRequest};
use redial::testkit::{Action, Network};
use redial::wire::records::BatchBuilder;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::*;

fn world(partitions: usize) -> World {
    World::on(Network::loopback().unwrap(), partitions)
}

fn spawn(world: &World, args: &str) -> Child {
    let config = world.cluster.config();
    let mut command = Command::new(env!("CARGO_BIN_EXE_redial"));
    command.args(["consume", "-b", &config.bootstrap_servers[0].to_string()]);
    command.args(["-X", &format!("dns.servers={}", config.dns_servers[0])]);
    command.args(args.split(' ')).kill_on_drop(true);
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The exit status, stdout and stderr.
async fn finish(child: Child) -> (i32, String, String) {
    let output = soon(child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

async fn printed(world: &World, args: &str) -> String {
    let (status, stdout, stderr) = finish(spawn(world, args)).await;
    assert_eq!(status, 0, "{args}: {stderr}");
    stdout
}

#[tokio::test]
async fn the_flags_choose_where_to_start_and_stop() {
    let world = world(2);
    world.fill(1, 0..4);
    for (args, expected) in [
        ("-t t -e", "0\n1\n2\n3\n"),
        ("-t t -o end -e", ""),
        ("-t t -p 1 -o 2 -e", "2\n3\n"),
        ("-t t -p 0 -e", ""),
        ("-t t -o @3 -e -K :", ":3\n"),
        (r"-t t -o @3 -e -K \t", "\t3\n"),
        ("-t t -o beginning -c 2", "0\n1\n"),
    ] {
        assert_eq!(printed(&world, args).await, expected, "{args}");
    }
}

#[tokio::test]
async fn json_keeps_nulls_repeated_headers_and_bytes_that_are_not_text() {
    let world = world(1);
    let mut builder = BatchBuilder::new();
    let headers: [(&[u8], Option<&[u8]>); 2] = [(b"h", Some("é\n".as_bytes())), (b"h", None)];
    builder.push(77, None, Some(&[0xff, 0]), headers);
    world
        .cluster
        .append_batch("t", 0, builder.finish(Compression::None).unwrap());
    let line: serde_json::Value =
        serde_json::from_str(&printed(&world, "-t t -e --json").await).unwrap();
    let expected = json!({
        "topic": "t", "partition": 0, "offset": 0, "timestamp": 77, "key": null, "value": {"base64": "/wA="},
        "headers": [{"key": "h", "value": "é\n"}, {"key": "h", "value": null}],
    });
    assert_eq!(line, expected);
}

#[tokio::test]
async fn only_what_was_printed_is_committed() {
    let world = world(1);
    world.fill(0, 0..5);
    assert_eq!(printed(&world, "-t t -X group.id=g -c 1").await, "0\n");
    assert_eq!(world.committed(0), None);
    assert_eq!(
        printed(&world, "-t t -G g -o beginning -c 2").await,
        "0\n1\n"
    );
    assert_eq!(world.committed(0), Some(2));
    assert_eq!(
        printed(&world, "-t t -X group.id=g -o stored -c 1").await,
        "2\n"
    );
    assert_eq!(printed(&world, "-t t -G g -e").await, "3\n4\n");
    assert_eq!(world.committed(0), Some(5));
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly_and_commits_nothing_unwritten() {
    let world = world(1);
    let mut child = spawn(&world, "-t t -G g -o beginning");
    drop(child.stdout.take());
    world.fill(0, 0..5);
    assert_eq!(finish(child).await, (0, String::new(), String::new()));
    assert_eq!(world.committed(0), None);
    assert!(world.cluster.members("g").is_empty());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_closed_pipe_ends_it_though_the_topic_is_idle() {
    let world = world(1);
    world.fill(0, 0..1);
    let mut child = spawn(&world, "-t t -G g -o beginning");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(soon(lines.next_line()).await.unwrap().unwrap(), "0");
    drop(lines);
    assert_eq!(finish(child).await, (0, String::new(), String::new()));
    assert_eq!(world.committed(0), Some(1));
}

#[tokio::test]
async fn a_partition_from_which_nothing_was_printed_keeps_its_offset() {
    let world = world(3);
    for partition in 0..3 {
        world.fill(partition, 0..5);
        world.cluster.commit("g", "t", partition, 3);
    }
    let committed = || sorted((0..3).filter_map(|it| world.committed(it)).collect());
    assert_eq!(printed(&world, "-t t -G g -o end -e").await, "");
    assert_eq!(committed(), [3, 3, 3]);
    assert_eq!(printed(&world, "-t t -G g -o beginning -c 1").await, "0\n");
    assert_eq!(committed(), [1, 3, 3]);
}

#[tokio::test]
async fn reading_to_the_end_gives_up_on_a_leader_that_cannot_be_reached() {
    let world = world(2);
    world.fill(0, 0..1);
    world.cluster.broker(2).kill();
    let args = "-t t -e -X default.api.timeout.ms=5000";
    let (status, stdout, stderr) = finish(spawn(&world, args)).await;
    assert_eq!((status, &*stdout), (1, "0\n"));
    let last = stderr.lines().last().unwrap();
    for mention in ["t-1", "default.api.timeout.ms", "refused"] {
        assert!(last.contains(mention), "{stderr}");
    }
}

#[tokio::test]
async fn reading_to_the_end_outwaits_a_long_rebalance_though_an_earlier_join_failed() {
    let world = world(1);
    world.fill(0, 0..1);
    // The fifth failure in a row is the first to be told.
    for _ in 0..5 {
        let loading = Action::Error(ResponseError::CoordinatorLoadInProgress);
        world.cluster.intercept_next::<JoinGroupRequest>(loading);
    }
    (world.cluster).intercept_next::<JoinGroupRequest>(Action::Delay(seconds(6)));
    let limits = "-X default.api.timeout.ms=5000 -X retry.backoff.ms=1";
    let args = format!("-t t -G g -o beginning -e {limits}");
    assert_eq!(printed(&world, &args).await, "0\n");
}

#[tokio::test]
async fn reading_to_the_end_gives_up_on_a_group_that_cannot_be_joined() {
    let world = world(1);
    let loading = |_: &_| Action::Error(ResponseError::CoordinatorLoadInProgress);
    world.cluster.intercept::<JoinGroupRequest>(loading);
    let limits = "-X default.api.timeout.ms=1000 -X retry.backoff.ms=1 -X retry.backoff.max.ms=50";
    let (status, _, stderr) = finish(spawn(&world, &format!("-t t -G g -e {limits}"))).await;
    assert_eq!(status, 1, "{stderr}");
    assert!(stderr.contains("nothing came from the group"), "{stderr}");
}

#[tokio::test]
async fn a_start_that_is_probably_a_slip_draws_a_warning() {
    let world = world(1);
    world.fill(0, 0..2);
    world.fill(0, 2..5);
    world.cluster.delete_records("t", 0, 2);
    let range = "it starts at 2 and ends at 5";
    for (start, status, mention) in [
        ("@1766700000", 0, "in seconds, write @1766700000000"),
        (
            "@1766700000000000",
            0,
            "in microseconds, write @1766700000000",
        ),
        ("99999", 0, &*format!("{range}; going on from 5")),
        (
            "0 -X auto.offset.reset=earliest",
            0,
            &*format!("{range}; going on from 2"),
        ),
        ("9 -X auto.offset.reset=none", 1, range),
    ] {
        let (ended, _, stderr) = finish(spawn(&world, &format!("-t t -e -o {start}"))).await;
        assert!(
            ended == status && stderr.contains(mention),
            "{start}: {stderr}"
        );
    }
    let (_, _, stderr) = finish(spawn(&world, "-t t -e -o @1766700000000")).await;
    assert_eq!(stderr, "");
}

#[cfg(unix)]
#[tokio::test]
async fn an_interrupt_commits_and_leaves() {
    let world = world(1);
    world.fill(0, 0..1);
    let mut child = spawn(&world, "-t t -G g -o beginning");
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(soon(lines.next_line()).await.unwrap().unwrap(), "0");
    let interrupt = format!("kill -s INT {}", child.id().unwrap());
    assert!(
        Command::new("sh")
            .args(["-c", &interrupt])
            .status()
            .await
            .unwrap()
            .success()
    );
    assert_eq!(finish(child).await.0, 0);
    assert_eq!(world.committed(0), Some(1));
    assert!(world.cluster.members("g").is_empty());
}

#[tokio::test]
async fn heartbeats_go_on_while_nobody_reads_the_output() {
    let world = world(1);
    world.cluster.append("t", 0, [vec![b'x'; 900_000]]);
    let often = "-X heartbeat.interval.ms=10 -X auto.commit.interval.ms=10";
    let mut child = spawn(&world, &format!("-t t -G g -o beginning {often}"));
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    soon(stdout.fill_buf()).await.unwrap();
    let beats = || world.cluster.requests(ApiKey::Heartbeat);
    let enough = beats() + 10;
    soon(async {
        while beats() < enough {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
    assert_eq!(world.committed(0), None);
}

#[tokio::test]
async fn a_corrupt_batch_fails_the_command_after_the_other_partitions() {
    let world = world(2);
    world.cluster.append_batch("t", 0, damaged_batch());
    world.fill(1, 0..2);
    let (status, stdout, stderr) = finish(spawn(&world, "-t t -e")).await;
    assert_eq!((status, &*stdout), (1, "0\n1\n"));
    assert!(
        stderr.contains("t-0 at offset 0") && stderr.contains("-p 0 -o 2"),
        "{stderr}"
    );
}

#[tokio::test]
async fn mistakes_are_named() {
    let world = world(1);
    for (args, expected, mention) in [
        ("-t missing -e", 1, "missing"),
        ("-t t -p 9 -e", 1, "t-9"),
        ("-t t -o stored", 2, "-G"),
        ("-t t -o 5th", 2, "an offset from 0"),
        ("-t t -G g -p 0", 2, "--partition"),
    ] {
        let (status, _, stderr) = finish(spawn(&world, args)).await;
        assert!(
            status == expected && stderr.contains(mention),
            "{args}: {status} {stderr}"
        );
    }
}
