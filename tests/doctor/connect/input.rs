//! Sources other than Compose, bad input, and the text form.

use super::*;

fn check(name: &str, content: impl AsRef<[u8]>) -> Run {
    Folder::new().file(name, content).connect(name)
}

#[test]
fn a_file_is_known_by_its_content() {
    let dotenv = "\u{feff}# A worker\r\nexport CONNECT_GROUP_ID=g\r\nCONNECT_REST_ADVERTISED_HOST_NAME=\"localhost\" # sic\r\n";
    check("worker", dotenv)
        .finds(&[LOOPBACK_ALONE])
        .says("worker:3");
    let compose = format!("{COMPOSE}{}", service("a", "localhost", ""));
    for line_end in ["\n", "\r\n", "\r"] {
        check("stack", compose.replace('\n', line_end))
            .finds(&[LOOPBACK_ALONE])
            .says("stack:11");
    }
}

#[test]
fn the_environment_is_a_worker_only_when_asked() {
    let folder = worker_files(&[""])
        .0
        .variable("CONNECT_INTERNAL_KEY_CONVERTER", "x");
    folder
        .connect("--env-prefix CONNECT_")
        .finds(&[REMOVED])
        .says("environment");
    folder.connect("1.properties").finds(&[]);
    folder.connect("").is_refused("nothing to check");
}

#[test]
fn a_source_with_no_worker_says_so() {
    let no_worker = ["warning connect-no-worker"];
    check("compose.yaml", COMPOSE)
        .finds(&no_worker)
        .says("compose.yaml");
    check("empty.yaml", "").finds(&no_worker);
    check(
        "consumer.properties",
        "bootstrap.servers=k\ngroup.id=g\nsecurity.protocol=SSL",
    )
    .finds(&no_worker);
    check(
        "sink.properties",
        "connector.class=C\nbootstrap.servers=k\nkey.converter=K",
    )
    .finds(&no_worker);
    Folder::new()
        .connect("--env-prefix CONNECT_")
        .finds(&no_worker);
}

#[test]
fn a_kubernetes_manifest_with_no_worker_says_what_is_read() {
    let manifest = "kind: Deployment\napiVersion: apps/v1\nspec: {replicas: 3}";
    check("deployment.yaml", manifest)
        .finds(&["warning connect-no-worker"])
        .says("Kubernetes manifest")
        .says("inside a worker's container");
}

#[test]
fn a_fix_names_the_variable_that_the_image_reads() {
    for (prefix, host, named) in [
        (
            "CONNECT_",
            "CONNECT_REST_",
            "(CONNECT_PRODUCER_SECURITY_PROTOCOL)",
        ),
        (
            "KSQL_CONNECT_",
            "KSQL_CONNECT_REST_",
            "(KSQL_CONNECT_PRODUCER_SECURITY_PROTOCOL)",
        ),
        ("", "", "(CONNECT_PRODUCER_SECURITY_PROTOCOL)"),
    ] {
        let protocol = if prefix.is_empty() {
            "CONNECT_"
        } else {
            prefix
        };
        let variables = [
            format!("{prefix}CONFIG_STORAGE_TOPIC=c"),
            format!("{protocol}SECURITY_PROTOCOL=SSL"),
            format!("{host}ADVERTISED_HOST_NAME=localhost"),
        ];
        let compose = format!("services:\n  a: {{environment: {variables:?}}}");
        for (name, content) in [("compose.yaml", compose), (".env", variables.join("\n"))] {
            check(name, content)
                .finds(&["error connect-security-not-inherited", LOOPBACK_ALONE])
                .says(&format!("({host}ADVERTISED_HOST_NAME)"))
                .says(named);
        }
    }
}

#[test]
fn strimzis_image_has_its_properties_in_one_variable() {
    let strimzi = |lines: &str| {
        let compose = format!(
            "services:
  a:
    environment:
      KAFKA_CONNECT_BOOTSTRAP_SERVERS: kafka:9092
      KAFKA_CONNECT_CONFIGURATION: |
        group.id=workers
        config.storage.topic=state
        {lines}"
        );
        check("compose.yaml", compose)
    };
    strimzi("offset.storage.topic=state")
        .finds(&[SHARED_TOPICS])
        .says("compose.yaml:5");
    strimzi("offset.storage.topic=$UNSET").finds(&[]);
    // The image sets it again, for the worker and its tasks alike.
    strimzi("security.protocol=SSL").finds(&[]);
    strimzi("rest.advertised.host.name=localhost")
        .finds(&[LOOPBACK_ALONE])
        .says("(in KAFKA_CONNECT_CONFIGURATION)");
}

#[test]
fn a_malformed_file_is_refused_with_its_line() {
    for (name, content, line) in [
        ("a.yaml", "services:\n  a:\n    image: x\n   ports: []", 4),
        ("a.yaml", "services:\n  a:\n\timage: x", 3),
        ("a.yaml", "services:\n  a: *absent", 2),
        ("a.yaml", "services:\n  a: {}\n  a: {}", 3),
        ("a.yaml", "\nservices: [a]", 2),
        ("a.yaml", "services:\n  a:\n    environment: A=hunter2", 3),
        (
            "a.yaml",
            "services:\n  a:\n    environment:\n      - A: hunter2",
            4,
        ),
        ("a.yaml", "services:\n  a:\n    extends: a", 3),
        ("a.yaml", "\ninclude: [a.yaml]", 2),
        ("a.yaml", "\na: &a [*a]", 2),
        ("a.env", "CONNECT_GROUP_ID=g\nCONNECT_X=\"hunter2", 2),
        ("a.properties", "group.id=g\n\na.b=hunter2\\u12", 3),
    ] {
        let run = check(name, content);
        run.is_refused(&format!("{name}, line {line}: "));
        assert!(!run.stderr.contains("hunter2"));
    }
    Folder::new()
        .connect("absent.yaml")
        .is_refused("can't read absent.yaml");
    check("a.yaml", "a:\n  b:\u{a0}c\n  d: e").is_refused("line 2 has a no-break space");
    check("a.yaml", "a:\n  b:\u{a0}c\n  d: '{{e}}'").is_refused("line 2 has a no-break space");
    let template = "kind: Deployment\n{{- if .Values.on }}\nspec: {}\n{{- end }}";
    check("a.yaml", template).is_refused("render a template first");
    check("a.yaml", [0, 1, 2]).is_refused("not text");
}

#[test]
fn bombs_are_refused() {
    let levels = |first: &str, level: fn(usize) -> String| {
        first.to_owned() + &(1..100).map(level).collect::<String>()
    };
    let lists = levels("a0: &a0 [x]\n", |n| {
        format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)
    });
    check("a.yaml", lists).is_refused("limit of 10 MB");
    let merges = levels("a0: &a0 {k: x}\n", |n| {
        format!("a{n}: &a{n} {{<<: [*a{0}, *a{0}]}}\n", n - 1)
    });
    check("a.yaml", merges).is_refused("limit of 10 MB");
    let deep = levels("a0: &a0 [x]\n", |n| format!("a{n}: &a{n} [*a{}]\n", n - 1));
    check("a.yaml", deep).is_refused("limit of 64 levels");
    check("a.yaml", "[".repeat(100_000)).is_refused("line 1");
    let variables = format!("A_A={}\n{}", "x".repeat(500_000), "B_B=$A_A\n".repeat(1000));
    check("a.env", variables).is_refused("limit of 32 MB");
}

#[test]
fn files_that_multiply_each_other_are_refused() {
    let including_next = |folder: Folder, n| {
        folder.file(
            &format!("{n}.yaml"),
            format!("include: [{0}.yaml, {0}.yaml, {0}.yaml]", n + 1),
        )
    };
    let folder = (0..14)
        .fold(Folder::new(), including_next)
        .file("14.yaml", "");
    folder.connect("0.yaml").is_refused("limit of 32 MB");
}

#[test]
fn five_hundred_workers_give_a_finding_each_and_not_one_for_each_pair() {
    let services: Vec<_> = (0..500)
        .map(|n| service(&format!("w{n}"), "w0", ""))
        .collect();
    compose(&services).finds(&[DUPLICATE; 499]);
}

#[test]
fn text_output_has_the_fix_and_no_control_characters() {
    let (folder, names) = worker_files(&["", "group.id=\\u001b[2Jgreen"]);
    let run = folder.doctor(&format!("connect {names}"));
    run.says("error[connect-shared-topics]: 2.properties:3: ")
        .says("\n  fix: Give each group");
    assert!(
        run.stdout
            .ends_with("Checked 2 workers: 1 error, 0 warnings\n")
    );
    assert!(!run.stdout.contains('\x1b'));
    assert_eq!(run.status, 1);
}
