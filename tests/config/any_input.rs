//! What holds for any input at all.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use redial::Config;
use redial::config::syntax::{parse_dotenv, parse_properties};

/// Text made of the pieces that the parsers care about.
fn awkward_text() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "\\",
        "\\u",
        "d83d",
        "\"",
        "'",
        "=",
        ":",
        ";",
        ",",
        ".",
        "#",
        " ",
        "\n",
        "\r",
        "[",
        "]",
        "::1",
        "%",
        "://",
        "-",
        "0",
        "9223372036854775807",
        "é",
        "\u{feff}",
        "\x1b",
        "${",
        "}",
        "A_B",
        "export ",
        "PlainLoginModule required ",
        "password=",
    ];
    prop::collection::vec(select(PIECES), 0..10).prop_map(|pieces| pieces.concat())
}

fn any_name() -> impl Strategy<Value = &'static str> {
    select(
        Config::default()
            .settings()
            .map(|setting| setting.name)
            .collect::<Vec<_>>(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_refused_value_changes_nothing_and_its_error_is_one_clean_line(
        name in prop_oneof![any_name(), Just("bootstrap.servers"), Just("sasl.jaas.config")],
        text in awkward_text(),
    ) {
        let mut config = Config::default();
        if let Err(error) = config.set(name, &text) {
            prop_assert_eq!(config, Config::default());
            prop_assert_eq!(error.setting(), Some(name));
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }

    #[test]
    fn a_server_list_reads_back_as_it_is_shown(text in awkward_text()) {
        if let Ok(config) = Config::new(&text) {
            let shown = config.get("bootstrap.servers").unwrap().value;
            prop_assert_eq!(Config::new(&shown), Ok(config));
        }
    }

    #[test]
    fn every_line_number_is_in_the_file(text in awkward_text()) {
        let lines = 1..=text.split(['\r', '\n']).count();
        for parsed in [parse_properties(&text), parse_dotenv(&text)] {
            match parsed {
                Ok(entries) => prop_assert!(entries.iter().all(|entry| lines.contains(&entry.line))),
                Err(error) => prop_assert!(lines.contains(&error.line)),
            }
        }
    }

    #[test]
    fn escaped_text_reads_back_whole(text in awkward_text()) {
        let escaped: String = text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        let entries = parse_properties(&format!("key={escaped}")).unwrap();
        prop_assert_eq!(&entries[0].value, text.trim());
    }
}
