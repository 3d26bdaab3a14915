//! What it costs to show a large group's lag, beside Kafka's own tool.

use std::env;
use std::fs;

use redial::admin::{Admin, NewTopic};
use redial::consumer::TopicPartition;
use redial::{Client, Config};

use crate::admin::{consumer_group_command, our_rows, their_rows};
use crate::support::{Kafka, Program};

const PER_TOPIC: i32 = 500;
const RUNS: usize = 5;

/// Prints the medians, and gives the last output.
async fn measure(label: &str, program: impl Fn() -> Program) -> String {
    let (mut samples, mut output) = (Vec::new(), String::new());
    // The first run warms the broker up.
    for _ in 0..=RUNS {
        let mut process = program()
            .under("time", &["--format", "\n%e %U %S %M"])
            .spawn();
        assert!(process.wait().await.success(), "{}", process.stderr());
        let report = process.stderr();
        let figures = report.lines().last().unwrap().split(' ');
        let it = Vec::from_iter(figures.map(|it| it.parse::<f64>().unwrap()));
        samples.push([it[0], it[1] + it[2], it[3] / 1024.0]);
        output = process.stdout();
    }
    let [wall, cpu, memory] = [0, 1, 2].map(|figure| {
        let mut values = Vec::from_iter(samples[1..].iter().map(|it| it[figure]));
        values.sort_by(f64::total_cmp);
        values[RUNS / 2]
    });
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    let load = load.split(' ').next().unwrap();
    println!("  {label:<22} {wall:5.2} s, CPU {cpu:5.2} s, {memory:4.0} MiB; load {load}");
    output
}

/// `REDIAL_COMMAND` names another build, such as `target/release/redial`.
#[tokio::test]
#[ignore = "a measurement: tests/kafka/measure"]
async fn of_a_large_group() {
    let command = env::var("REDIAL_COMMAND").unwrap_or(env!("CARGO_BIN_EXE_redial").into());
    let kafka = Kafka::builder().property("broker.session.timeout.ms", 180_000);
    let kafka = kafka
        .property("log.index.size.max.bytes", 4096)
        .start()
        .await;
    let config = Config::new(&kafka.direct())
        .unwrap()
        .with("request.timeout.ms", "100000");
    let admin = Admin::new(&Client::connect(config.unwrap()).await.unwrap());
    let mut partitions = Vec::new();
    println!("\n{command}; medians of {RUNS} runs");
    for total in [1000, 10_000] {
        while partitions.len() < total {
            let name = format!("lag-{}", partitions.len());
            let created = admin
                .create_topics([NewTopic::new(&name).partitions(PER_TOPIC)])
                .await;
            assert!(created[&name].is_ok(), "{created:?}");
            partitions.extend((0..PER_TOPIC).map(|index| TopicPartition::new(&name, index)));
            assert!(
                admin
                    .end_offsets(partitions.clone())
                    .await
                    .values()
                    .all(Result::is_ok)
            );
        }
        let offsets = partitions.iter().map(|it| (it.clone(), 0));
        assert!(
            admin
                .set_group_offsets("g", offsets)
                .await
                .values()
                .all(Result::is_ok)
        );

        println!("{total} partitions");
        let ours =
            || Program::new(&command).args(["groups", "describe", "g", "-b", &kafka.direct()]);
        measure("groups describe", ours).await;
        let json = measure("groups describe --json", || ours().args(["--json"])).await;
        let theirs = || consumer_group_command(&kafka).args(["--group", "g"]);
        let theirs = their_rows(&measure("ConsumerGroupCommand", theirs).await);
        assert!(theirs.len() == total && theirs == our_rows(&json));
    }
}
