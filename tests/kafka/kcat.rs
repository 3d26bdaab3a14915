//! Each flag that the command shares with kcat gives the same bytes.

use std::fs;

use crate::support::{Kafka, Program, kcat, redial, scratch_folder};

/// Everything about a record but its time.
const FIELDS: &str = r"%o|%K|%k|%S|%s|%h\n";

async fn bytes(program: Program) -> Vec<u8> {
    program.run_for_bytes().await
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn consuming_prints_what_kcat_prints() {
    let (kafka, topic) = (Kafka::shared().await, "kcat-read");
    let brokers = kafka.direct();
    let forever = [("retention.ms", "-1")];
    kafka.create_topic_with(topic, 2, &forever).await;
    // 2026-03-14T12:00:00Z, and a second more for each.
    let time = |second: i64| 1_773_489_600_000 + 1000 * second;
    let records = [
        r#""key":"k","value":"plain""#,
        r#""key":null,"value":{"base64":"AP8KDQ=="},"headers":[{"key":"a","value":"1"}]"#,
        r#""key":"","value":"","headers":[{"key":"a","value":null},{"key":"a","value":""}]"#,
        r#""key":{"base64":"/g=="},"value":null"#,
        r#""key":"é","value":"two\nlines""#,
    ];
    let line = |(second, fields)| format!("{{\"timestamp\":{},{fields}}}\n", time(second));
    let lines = String::from_iter((0..).zip(records).map(line));
    let produce = ["produce", "-t", topic, "-p", "1", "--input", "json"];
    redial(&brokers).args(produce).stdin(lines).run().await;

    let (from, to) = (format!("s@{}", time(1)), format!("e@{}", time(3)));
    let flags: &[&[&str]] = &[
        &[],
        &["-u", "-c", "2"],
        &["-p", "1", "-o", "3"],
        &["-o", "beginning", "-Z"],
        &["-o", "end"],
        &["-o", "-2"],
        &["-o", "-100"],
        &["-o", &from],
        &["-o", &to],
        &["-o", &from, "-o", &to],
        &["-K", r"\t", "-Z"],
        &["-K", "\x01", "-D", r";\r\n"],
        &["-D", ""],
        &["-f", r"%t %p %o %T %k %K %s %S %R %h %%\n"],
        &[
            "-f",
            r"%k=%s,%h\t\r\x41\66\0103\\\q",
            "-Z",
            "-K",
            ":",
            "-D",
            ";",
        ],
    ];
    let common = ["-C", "-q", "-e", "-X", "fetch.wait.max.ms=10", "-t", topic];
    for flags in flags {
        let read = |program: Program| bytes(program.args(common).args(*flags));
        let (ours, theirs) = tokio::join!(read(redial(&brokers)), read(kcat(&brokers)));
        assert_eq!(
            ours.escape_ascii().to_string(),
            theirs.escape_ascii().to_string(),
            "{flags:?}"
        );
        assert_eq!(ours.is_empty(), flags.contains(&"end"), "{flags:?}");
    }

    let dates = [
        "-o",
        "s@2026-03-14T13:00:01+01:00",
        "-o",
        "e@2026-03-14 12:00:03",
    ];
    let ours = bytes(redial(&brokers).args(common).args(dates));
    let theirs = bytes(kcat(&brokers).args(common).args(["-o", &from, "-o", &to]));
    assert_eq!(ours.await, theirs.await);

    let member = ["-q", "-e", "-o", "beginning", "-f", FIELDS, "-G"];
    let ours = redial(&brokers)
        .args(["-C", "-t", "^kcat-rea"])
        .args(member);
    let theirs = kcat(&brokers)
        .args(member)
        .args(["kcat-theirs", "^kcat-rea"]);
    assert_eq!(bytes(ours.args(["kcat-ours"])).await, bytes(theirs).await);
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn producing_stores_what_kcat_stores() {
    let kafka = Kafka::shared().await;
    let (brokers, folder) = (kafka.direct(), scratch_folder());
    let file = |name: &str, content: &[u8]| {
        fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name).display().to_string()
    };
    let (image, empty) = (file("image", b"\x89\0\n\n"), file("empty", b""));
    let list = file("list", b"a:1\n\nb\n");
    let keyed = b"k:v:w\n:v\nk:\n:\nbare\xff\r\nlast";
    let cases: &[(&[&str], &[u8])] = &[
        (&[], keyed),
        (&["-c", "2", "-p", "-1"], keyed),
        (&["-K", ":", "-p", "0"], keyed),
        (&["-K", ":", "-Z"], keyed),
        (&["-K", ":", "-Z", "-k", "fixed"], keyed),
        (&["-k", "fixed"], keyed),
        (
            &["-H", "a=1", "-H", "a=2=3", "-H", "null", "-H", "empty="],
            keyed,
        ),
        (&["-D", ";;", "-K", r"\t"], b"a\nb;;;;k\tv;;c;"),
        (&["-D", r"\x1e"], b"a\x1eb\x1e"),
        (&["-D", r"\n"], b"a\n\nb\n"),
        (
            &["-k", "logo", "-H", "a=1", &image, &empty, &list],
            b"unread",
        ),
        (&["-K", ":", "-l", &list], b"unread"),
    ];
    let topics = ["kcat-write-ours", "kcat-write-theirs"];
    for topic in topics {
        kafka.create_topic(topic, 1).await;
    }
    let mut count = 0;
    for (flags, input) in cases {
        let stored = async |program: Program, topic| {
            let program = program.args(["-P", "-q", "-t", topic]).args(*flags);
            program.stdin(input).run().await;
            let read = ["-C", "-q", "-e", "-X", "fetch.wait.max.ms=10", "-f", FIELDS];
            let records = bytes(kcat(&brokers).args(read).args(["-t", topic])).await;
            records.escape_ascii().to_string()
        };
        let (ours, theirs) = tokio::join!(
            stored(redial(&brokers), topics[0]),
            stored(kcat(&brokers), topics[1])
        );
        assert_eq!(ours, theirs, "{flags:?}");
        assert!(ours.len() > count, "{flags:?}");
        count = ours.len();
    }
}

#[tokio::test]
#[ignore = "needs Kafka: tests/kafka/run"]
async fn compression_is_named_as_in_kcat() {
    let (kafka, topic) = (Kafka::shared().await, "kcat-codecs");
    kafka.create_topic(topic, 1).await;
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        for program in [redial, kcat] {
            let produce = program(&kafka.direct()).args(["-P", "-t", topic, "-z", codec]);
            produce.stdin("x".repeat(1000)).run().await;
        }
    }
    let expected = codecs.map(|codec| [codec; 2]);
    assert_eq!(kafka.stored_codecs(topic).await, expected.as_flattened());
}
