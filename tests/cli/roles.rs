//! A setting stops only the subcommands that would use it.

use std::process::Stdio;

use redial::testkit::Network;

use crate::{redial, run};

#[tokio::test(flavor = "multi_thread")]
async fn only_what_uses_a_setting_refuses_it() {
    let network = Network::loopback().unwrap();
    let cluster = network.cluster(1);
    cluster.create_topic("t", 1);
    let config = cluster.config();
    let setting = |name| format!("{name}={}", config.get(name).unwrap().value);
    let (servers, dns) = (setting("bootstrap.servers"), setting("dns.servers"));
    let (produce, consume, join) = ("produce -t t", "consume -t t -e", "consume -t t -e -G g");
    let cases: [(&str, &[&str]); 5] = [
        ("partitioner.class=a.Mine", &[produce]),
        ("partition.assignment.strategy=sticky", &[join]),
        ("auto.offset.reset=by_duration:PT1H", &[consume, join]),
        ("linger.ms=120000", &["config", produce]),
        ("session.timeout.ms=3000", &["config", consume, join]),
    ];
    for (setting, stopped) in cases {
        for words in ["config", "probe", "doctor", produce, consume, join] {
            let mut command = redial(&["-X", &servers, "-X", &dns, "-X", setting]);
            command.args(words.split(' ')).stdin(Stdio::null());
            let outcome = tokio::task::block_in_place(|| run(&mut command));
            let named = format!("{} (-X): ", setting.split('=').next().unwrap());
            let (status, start) = match words {
                _ if stopped.contains(&words) => (2, format!("error: {named}")),
                "config" => (0, format!("warning: {named}")),
                _ => (0, String::new()),
            };
            assert_eq!(outcome.status, status, "{words}, {setting}: {outcome:?}");
            assert!(outcome.stderr.starts_with(&start), "{words}: {outcome:?}");
        }
    }
}
