//! Java's properties format, and files as editors save them.

use redial::Config;
use redial::config::syntax::parse_properties;

use crate::{assert_mentions, credentials, error_of, load, try_load, value, warning_of};

#[test]
fn lines_are_read_as_java_reads_them() {
    for (written, meant) in [
        ("client.id=a", "a"),
        ("client.id: a", "a"),
        ("client.id a", "a"),
        ("\t client.id \t = \t a  ", "a"),
        ("client.id==a:b", "=a:b"),
        ("client.id", ""),
        ("! comment\n# comment \\\nclient.id=a", "a"),
        ("client.id=a\nclient.id=b", "b"),
        ("client.id=a,\\\n    b", "a,b"),
        ("client.id=a\\\r\n  #b\r\n", "a#b"),
        ("client.id=a\\\\\nlinger.ms=1", "a\\"),
        ("client.id=a\\", "a"),
        ("client\\.id=a\\:\\=\\tb", "a:=\tb"),
        (r"client.id=caf\u00e9 \ud83d\ude00", "café 😀"),
        ("client.id=café 😀", "café 😀"),
        ("\u{feff}client.id=a\r\nlinger.ms=1\r\n", "a"),
        ("linger.ms=1\rclient.id=a\r", "a"),
    ] {
        assert_eq!(value(&load(written), "client.id"), meant, "{written:?}");
    }
}

#[test]
fn an_entry_has_the_line_that_it_starts_on() {
    let entries = parse_properties("# c\r\n\r\na=1,\\\r\n  2\r\nb=3\rc=4").unwrap();
    let lines: Vec<_> = entries
        .iter()
        .map(|entry| (&*entry.key, entry.line))
        .collect();
    assert_eq!(lines, [("a", 3), ("b", 5), ("c", 6)]);
}

#[test]
fn latin_1_and_utf_16_are_read() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        "\u{feff}client.id=café\r\n"
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    for file in [
        b"client.id=caf\xe9".to_vec(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(load(file).client_id, "café");
    }
}

#[test]
fn what_is_no_settings_file_is_refused() {
    assert_mentions(
        &error_of(b"\xfe\xed\xfe\xed\0\0\0\x02"),
        &["settings", "not text"],
    );
    assert_mentions(
        &error_of("-----BEGIN CERTIFICATE-----\nAAAA"),
        &["settings:1", "PEM"],
    );
    assert_mentions(
        &error_of("\nclient.id=C:\\users"),
        &["settings:2", r"\u00e9"],
    );

    let directory = tempfile::tempdir().unwrap();
    for path in [directory.path(), &directory.path().join("absent")] {
        let error = Config::from_file(path).unwrap_err().to_string();
        assert_mentions(&error, &["can't read", path.to_str().unwrap()]);
    }
}

#[test]
fn a_file_has_limits() {
    assert_mentions(&warning_of(&"#".repeat(1_000_000)), &["has no settings"]);
    assert_mentions(&error_of("#".repeat(1_000_001)), &["1 MB"]);
    assert_eq!(value(&load("acks=1\n".repeat(10_000)), "acks"), "1");
    assert_mentions(
        &error_of("acks=1\n".repeat(10_001)),
        &["settings:10001", "10000 settings"],
    );

    let unknown: String = (0..500).map(|n| format!("x.{n}=1\n")).collect();
    let warnings = try_load(unknown).unwrap().warnings();
    assert_eq!(warnings.len(), 101);
    assert_mentions(&warnings[100].to_string(), &["left out"]);
}

#[test]
fn what_java_silently_misreads_gets_a_warning() {
    assert_mentions(
        &warning_of(r"client.id=C:\kafka"),
        &["client.id", "backslash"],
    );
    assert_mentions(
        &warning_of("group.id=blue # the old one"),
        &["group.id", "comment"],
    );
    assert_mentions(
        &warning_of("group.id=${GROUP}"),
        &["group.id", "placeholder"],
    );
    for line in [
        "sasl.password=\"p\"",
        "sasl.password=“p”",
        "sasl.password=‘p’",
    ] {
        assert_mentions(&warning_of(line), &["sasl.password", "quotes"]);
    }
}

#[test]
fn a_librdkafka_file_keeps_its_backslashes() {
    let config = load("sasl.password=a\\nb\\\nsasl.username=corp\\u\nsecurity.protocol=sasl_ssl");
    assert_eq!(credentials(&config), (r"corp\u", r"a\nb\"));
}

#[test]
fn a_comment_after_a_value_is_named_as_the_cause() {
    assert_mentions(&warning_of("sasl.password=p\t# old"), &["comment"]);
    for line in ["bootstrap.servers=h:1  # old", "linger.ms=5 # old"] {
        assert_mentions(&error_of(line), &["settings:1", "comment"]);
    }
}

#[test]
fn latin_1_is_not_windows_1252() {
    let config = load(b"client.id=a\x80\x9f\xff\ngroup.id=caf\\u00e9");
    assert_eq!(config.client_id, "a\u{80}\u{9f}ÿ");
}

#[test]
fn a_value_that_a_bad_byte_elsewhere_changes_gets_a_warning() {
    for (setting, read) in [
        ("sasl.password=hunteré", "hunterÃ©"),
        // In Latin-1 its last byte is a space, which is trimmed.
        ("sasl.password=hunterà", "hunterÃ"),
        ("KAFKA_SASL_PASSWORD=\"hunter\né\"", "hunter\nÃ©"),
    ] {
        let file = [b"# \xc3\xa9\r\n# caf\xe9\r\n", setting.as_bytes()].concat();
        let config = try_load(file).unwrap();
        let [warning] = &config.warnings()[..] else {
            panic!("{:?}", config.warnings());
        };
        let warning = warning.to_string();
        let parts = ["sasl.password (", "settings:3", "Latin-1", "line 2 is not"];
        assert_mentions(&warning, &parts);
        assert!(!warning.contains("hunter"), "{warning}");
        assert_eq!(config.security.sasl_password.unwrap().expose(), read);
    }
    let unchanged = load(b"# \xc3\xa9 \xe9\nKAFKA_CLIENT_ID=a # \xc3\xa9\nOTHER_NAME=\xc3\xa9");
    assert_eq!(unchanged.client_id, "a");
}

#[test]
fn a_file_that_belies_its_byte_order_mark_is_refused() {
    for (file, problem) in [
        (&b"\xef\xbb\xbf\nclient.id=\xe9"[..], "line 2 is not UTF-8"),
        (b"\xff\xfea\0\n", "line 1 is not UTF-16LE"),
        (b"\xfe\xff\0\n\xd8\0\0a", "line 2 is not UTF-16BE"),
    ] {
        assert_mentions(&error_of(file), &[problem, "byte-order mark"]);
    }
}
