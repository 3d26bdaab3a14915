//! Cargo features, and the crates whose types are part of the API.

use std::process::Command;

use serde_json::Value;

fn package() -> Value {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["packages"][0].take()
}

#[test]
fn each_feature_turns_on_what_it_did() {
    let features = &package()["features"];
    for (feature, others) in [
        ("default", &["cli"][..]),
        ("cli", &["compression", "keystores", "ring", "testkit"]),
        ("compression", &[]),
        ("keystores", &["tls"]),
        ("ring", &["tls"]),
        ("testkit", &[]),
        ("tls", &[]),
    ] {
        let turned_on = features[feature].as_array().expect(feature);
        for other in others {
            assert!(turned_on.contains(&(*other).into()), "{feature}: {other}");
        }
    }
}

/// The API listing can't see this, since it is compiled with our own versions.
#[test]
fn public_dependencies_stay_compatible() {
    let package = package();
    let dependencies = package["dependencies"].as_array().unwrap();
    for (name, series) in [
        ("bytes", "^1."),
        ("futures-util", "^0.3."),
        ("kafka-protocol", "^0.18."),
        ("metrics", "^0.25."),
        ("rustls", "^0.23."),
        ("tokio", "^1."),
        ("tracing", "^0.1."),
        ("uuid", "^1."),
    ] {
        let is_it = |it: &&Value| it["name"] == name && it["kind"].is_null();
        let version = &dependencies.iter().find(is_it).expect(name)["req"];
        let version = version.as_str().unwrap();
        assert!(version.starts_with(series), "{name} {version}");
    }
}
