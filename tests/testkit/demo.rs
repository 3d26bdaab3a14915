//! `redial demo`.

use std::process::Command;

#[test]
fn the_demo_shows_one_mode_fail_and_the_other_succeed() {
    let output = Command::new(env!("CARGO_BIN_EXE_redial"))
        .arg("demo")
        .env_clear()
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(output.stderr.is_empty(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let rows = [
        ("refuses", "refused", "refused"),
        ("works", "never tried", "connected"),
        ("result", "failed", "connected"),
        ("acknowledged", "of 400", "400 of 400"),
        ("log", "only the first", "each once, in order"),
    ];
    for (label, default, all) in rows {
        let is_row = |line: &str| {
            line.split_once(label)?
                .1
                .split_once(default)
                .map(|(_, rest)| rest.contains(all))
        };
        assert!(
            text.lines().any(|line| is_row(line) == Some(true)),
            "{label}:\n{text}"
        );
    }
    let (_, last_act) = text.split_once("liveness.suspect.ms =").unwrap();
    assert!(last_act.contains("only the first") && last_act.contains("each once, in order"));
}
