//! Subcommands, and every spelling of their flags.

use crate::redial;

/// A flag's spellings, and values that it takes.
type Flag = (&'static str, &'static [&'static str]);

const NO_VALUE: &[&str] = &[""];

const COMMON: &[Flag] = &[
    ("-b --bootstrap --bootstrap-server", &["a:1,b"]),
    ("-F --file --command-config", &["a"]),
    ("-X --set", &["a=b"]),
    ("--env-prefix", &["A_"]),
    ("--json", NO_VALUE),
    ("-v --verbose", NO_VALUE),
    ("-vvv", NO_VALUE),
];

const TIMEOUT: Flag = ("--timeout", &["5", "0.5"]);

const SUBCOMMANDS: &[(&str, &[Flag])] = &[
    ("demo", &[]),
    ("probe", &[]),
    (
        "produce",
        &[
            ("-t --topic", &["a"]),
            ("-p --partition", &["0"]),
            ("-K --key-separator", &[":", r"\t"]),
            ("--report", NO_VALUE),
        ],
    ),
    (
        "consume",
        &[
            ("-t --topic", &["a", "a -t b"]),
            ("-p --partition", &["0", "0 -p 1"]),
            ("-G --group", &["a"]),
            ("-o --offset", &["beginning", "earliest", "end", "latest"]),
            ("-o --offset", &["stored", "0", "@0"]),
            ("-e --exit", NO_VALUE),
            ("-c --count", &["1"]),
            ("-K --key-separator", &[":", r"\t"]),
        ],
    ),
    ("doctor", &[TIMEOUT]),
    ("doctor connect a b", &[TIMEOUT, ("--resolve", NO_VALUE)]),
    ("config", &[("--changed", NO_VALUE)]),
    ("completions bash", &[]),
];

/// Each way to write the flag.
fn uses((spellings, values): &Flag) -> impl Iterator<Item = String> {
    let with_values = |flag| values.iter().map(move |value| format!("{flag} {value}"));
    spellings.split(' ').flat_map(with_values)
}

/// A final `--help` stops the command once all before it has been read.
fn parses(args: &str) -> bool {
    let output = redial(args).arg("--help").output().unwrap();
    output.status.success() && !output.stdout.is_empty()
}

#[test]
fn every_flag_parses() {
    for (subcommand, own) in SUBCOMMANDS {
        for flag in own.iter().flat_map(uses) {
            let args = format!("{subcommand} {flag}");
            assert!(parses(&args), "{args}");
        }
        for flag in COMMON.iter().flat_map(uses) {
            for args in [
                format!("{flag} {subcommand}"),
                format!("{subcommand} {flag}"),
            ] {
                assert!(parses(&args), "{args}");
            }
        }
    }
}

#[test]
fn what_is_not_a_flag_does_not_parse() {
    for args in [
        "eat",
        "probe --topic a",
        "consume -o middle",
        "consume -c",
        "consume -e a",
        "completions sh",
    ] {
        assert!(!parses(args), "{args}");
    }
}

#[test]
fn each_short_flag_stands_for_the_same_long_one() {
    for (subcommand, own) in SUBCOMMANDS {
        let help = redial(subcommand).arg("-h").output().unwrap().stdout;
        let help = String::from_utf8(help).unwrap();
        for (spellings, _) in own.iter().chain(COMMON) {
            if let [short, long, ..] = Vec::from_iter(spellings.split(' '))[..] {
                assert!(help.contains(&format!("{short}, {long}")), "{help}");
            }
        }
    }
}

#[test]
fn the_version_follows_the_name() {
    for flag in ["-V", "--version"] {
        let output = redial(flag).output().unwrap();
        assert!(output.status.success() && output.stdout.starts_with(b"redial "));
    }
}
