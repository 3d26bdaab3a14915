//! kcat's flags, and the copy through JSON. `tests/kafka/kcat.rs` compares with kcat itself.

use std::fs;

use bytes::Bytes;
use redial::config::Compression;
use redial::wire::records::BatchBuilder;

use crate::shell::Shell;
use crate::{redial, run};

type Field = Option<&'static [u8]>;

/// Records that text can't carry.
fn append_awkward(shell: &Shell, partition: i32) {
    let mut batch = BatchBuilder::new();
    let headers: [(&[u8], Field); 4] = [
        (b"h", Some(b"1")),
        (b"h", None),
        (b"\xfe", Some(b"\xff")),
        (b"", Some(b"")),
    ];
    batch.push(77, Some(b"\xc3"), Some(b"two\nlines\r\n"), headers);
    batch.push(0, Some(b""), None, []);
    batch.push(1 << 50, None, Some(b""), []);
    batch.push(5, None, Some(br#"{"base64":"AA=="}"#), []);
    batch.push(5, None, Some(&[0; 900_000]), []);
    let batch = batch.finish(Compression::None).unwrap();
    shell.cluster.append_batch("t", partition, batch);
}

#[tokio::test]
async fn a_copy_through_json_loses_nothing() {
    let shell = Shell::new(1, 2);
    shell.cluster.create_topic("copy", 2);
    (0..2).for_each(|partition| append_awkward(&shell, partition));
    let lines = shell.run("consume -t t -e --json").await.text();
    let copy = "produce -t copy --input json --keep-partitions";
    shell.feed(copy, &lines).await.text();
    for partition in 0..2 {
        let records = |topic| shell.cluster.records(topic, partition);
        assert!(records("copy") == records("t"));
    }

    let first = lines.lines().next().unwrap();
    let forgotten = shell.feed("produce -t copy", first).await;
    forgotten.ends(0, "without --input json");
    assert_eq!(shell.feed("produce -t copy -q", first).await.stderr, "");
}

#[tokio::test]
async fn each_bad_line_is_reported_by_number_and_the_rest_is_delivered() {
    let shell = Shell::new(1, 1);
    let lines = [
        ("\u{feff}{\"value\":\"first\",\"new\":1}\r", ""),
        ("", ""),
        ("plain", "line 3: expected a JSON object"),
        (r#"{"payload":"x"}"#, "line 4: missing field `value`"),
        (r#"{"value":{"base64":"!"}}"#, "line 5: bad base64"),
        (
            r#"{"value":{"id":1}}"#,
            "line 6: invalid type: another object",
        ),
        (r#"{"value":"x","timestamp":-5}"#, "line 7: timestamp -5"),
        (
            r#"{"value":"x","headers":"\u001b"}"#,
            "line 8: invalid type",
        ),
        (
            r#"{"value":"cut"#,
            "line 9: EOF while parsing a string, at column",
        ),
        (r#"{"value":"last","timestamp":-1,"partition":9}"#, ""),
    ];
    let input = lines.map(|it| it.0).join("\n");
    let outcome = shell.feed("produce -t t --input json", input).await;
    for (_, complaint) in lines {
        outcome.ends(1, complaint);
    }
    outcome.ends(1, "7 of 9 records failed");
    assert_eq!(shell.cluster.values("t", 0), ["first", "last"]);

    let flood = "x\n".repeat(500);
    let outcome = shell.feed("produce -t t --input json", flood).await;
    assert_eq!(outcome.stderr.lines().count(), 102);
}

#[tokio::test]
async fn flags_shape_what_is_produced() {
    let shell = Shell::new(1, 1);
    let args = "produce -t t -D ;; -K \x01 -Z -k fixed -H a=1=2 -H a -z lz4 -c 3";
    let input = "k\x01a\nb;;;;\x01;;bare;;unsent";
    shell.feed(args, input).await.text();
    let printed = shell.run(r"consume -t t -e -f %k|%S|%s|%h;").await.text();
    let expected = "k|3|a\nb|a=1=2,a=NULL;fixed|-1||a=1=2,a=NULL;fixed|4|bare|a=1=2,a=NULL;";
    assert_eq!(printed, expected);
}

#[tokio::test]
async fn a_key_separator_keeps_every_backslash_but_a_tabs() {
    let (shell, line) = (Shell::new(1, 1), "k\\x01\t\\nv\n");
    let produced = shell.feed(r"produce -t t -K \x01\t\n", line).await;
    produced.ends(0, "unlike kcat");
    assert_eq!(shell.cluster.values("t", 0), ["v"]);
    let consumed = shell.run(r"consume -t t -e -K \x01\t\n").await;
    assert_eq!(consumed.ends(0, "unlike kcat").stdout, line);
    assert_eq!(shell.run(r"consume -t t -e -K \t\|").await.stderr, "");
}

#[tokio::test]
async fn a_file_is_one_record_and_one_that_fails_is_named() {
    let (shell, folder) = (Shell::new(1, 1), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name).display().to_string();
    for (name, content) in [("a", "1\n2\n"), ("empty", ""), ("large", &"x".repeat(2000))] {
        fs::write(path(name), content).unwrap();
    }
    let files = ["a", "absent", "empty", "large", "a"].map(path).join(" ");
    let args = format!("produce -t t -X max.request.size=1000 {files}");
    (shell.run(&args).await)
        .ends(1, "absent: No such file")
        .ends(1, "empty is empty")
        .ends(1, "large: the file is longer than max.request.size")
        .ends(1, "2 of 4 records failed");
    let lines = |name| format!("produce -t t -l {}", path(name));
    shell.run(&lines("a")).await.text();
    shell.run(&lines("absent")).await.ends(1, "can't read");
    let expected = ["1\n2\n", "1\n2\n", "1", "2"].map(Bytes::from);
    assert_eq!(shell.cluster.values("t", 0), expected);
}

#[tokio::test]
async fn flags_choose_the_records_and_how_they_are_printed() {
    let shell = Shell::new(1, 1);
    shell.cluster.append("t", 0, ["a", "b", "c", "", "e"]);
    shell.cluster.delete_records("t", 0, 1);
    shell.cluster.create_topic("tail", 1);
    shell.cluster.append("tail", 0, ["z"]);
    for (args, expected) in [
        ("-t t -e -o -2 -Z -K = -D ,", "NULL=NULL,NULL=e,"),
        ("-t t -e -o -1 -D ---", "e---"),
        ("-t t -e -o -99 -f %o", "1234"),
        ("-t t -o s@2 -o e@4 -f %T", "23"),
        ("-t t -o e@1970-01-01T00:00:00.002Z", "b\n"),
        (r"-t t -c 1 -f %t\t%p%%%K%R", "t\t0%-1\0\0\0\x01"),
        ("-t ^ta -e", "z\n"),
        ("-t ^ta -e -G g -o -1", "z\n"),
    ] {
        let printed = shell.run(&format!("-C {args}")).await.text();
        assert_eq!(printed, expected, "{args}");
    }
}

#[tokio::test]
async fn nothing_past_the_time_to_stop_is_printed_or_committed() {
    let shell = Shell::new(1, 2);
    let mut batch = BatchBuilder::new();
    for time in [1, 9].into_iter().chain([1; 10]) {
        batch.push(time, None, Some(b"x"), []);
    }
    let batch = batch.finish(Compression::None).unwrap();
    shell.cluster.append_batch("t", 0, batch);
    let args = "consume -t t -G g -o beginning -o e@5 -e -X max.poll.records=3";
    assert_eq!(shell.run(args).await.text(), "x\n");
    assert_eq!(shell.cluster.committed("g", "t", 0), Some(1));
}

#[test]
fn what_is_spelled_otherwise_or_makes_no_sense_is_named() {
    for (args, mention) in [
        ("-L -b h", "redial topics list"),
        ("-b h -t t -L", "redial topics list"),
        ("-b h -t t -P", "redial produce"),
        ("-e -t t -C", "redial consume"),
        ("topics describe -t t", "a name by itself"),
        ("-b h -t t", "after `redial consume`"),
        ("consume -t t -J", "--json"),
        ("-C -t t -O", "%o"),
        ("consume -t t -f %z", "after %"),
        ("consume -b h -t t -f %s --json", "either -f or --json"),
        ("consume -b h -t ^(", "-t ^("),
        ("produce -b h -t t -z zip", "compression.type (-z)"),
        ("produce -t t -K : file", "add -l"),
        ("produce -t t --input json -Z", "for text"),
        ("produce -t t --keep-partitions", "--input json"),
    ] {
        run(&mut redial(&Vec::from_iter(args.split(' ')))).ends(2, mention);
    }
}
