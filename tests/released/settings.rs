//! The names of settings, their aliases and their values.

use redial::config::{Loader, Origin};

/// What `setting` is shown as, once `name` is given `value`.
fn read(setting: &str, name: &str, value: &str) -> Result<String, String> {
    let loader = Loader::new().property(name, value, Origin::Flag("-X".into()));
    let config = loader.load().map_err(|error| error.to_string())?;
    let found = config.settings().find(|it| it.name == setting);
    match found.filter(|it| it.origin != Origin::Default) {
        Some(setting) => Ok(setting.value),
        None => Err(format!("{setting} is not set")),
    }
}

#[test]
fn every_name_sets_the_same_setting_to_the_same_value() {
    let lines = include_str!("settings.txt").lines();
    let lines = Vec::from_iter(lines.filter(|line| !line.starts_with('#')));
    assert!(lines.len() >= 79);
    for line in lines {
        let (names, values) = line.split_once(": ").unwrap();
        let names = Vec::from_iter(names.split(' '));
        for value in values.split(" | ") {
            let (value, shown) = value.split_once(" => ").unwrap_or((value, value));
            for name in &names {
                let read = read(names[0], name, value);
                assert_eq!(read.as_deref(), Ok(shown), "{name}={value}");
            }
        }
    }
}
