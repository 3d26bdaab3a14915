//! The ways in which a Compose file sets a variable.

use super::*;

const HOST: &str = "CONNECT_REST_ADVERTISED_HOST_NAME";

fn one_service(body: &str) -> Folder {
    Folder::new().file("compose.yaml", format!("services:\n  w:\n{body}\n"))
}

#[test]
fn only_workers_are_workers() {
    let run = compose(&[
        service("a", "a", ""),
        "  ui: {environment: [CONNECT_URL=http://a:8083]}\n".into(),
    ]);
    assert_eq!(run.finds(&[]).json()["workers"], serde_json::json!(["a"]));
}

#[test]
fn the_environment_may_be_a_list() {
    let folder = one_service(&format!(
        "    environment:\n      - CONNECT_GROUP_ID=g\n      - {HOST}=localhost"
    ));
    folder
        .connect("compose.yaml")
        .finds(&[LOOPBACK_ALONE])
        .says("compose.yaml:5");
}

#[test]
fn a_merged_value_is_reported_at_its_anchor() {
    let text = format!(
        "x-a: &a\n  {HOST}: localhost\nx-b: &b\n  {HOST}: w\nservices:\n  w:\n    environment:\n      <<: [*a, *b]\n"
    );
    Folder::new()
        .file("c.yml", text)
        .connect("c.yml")
        .finds(&[LOOPBACK_ALONE])
        .says("c.yml:2");
}

#[test]
fn env_files_apply_in_order_and_under_the_environment() {
    let with = |body| {
        one_service(body)
            .file("bad.env", format!("\n{HOST}=localhost"))
            .file("good.env", format!("{HOST}=w"))
    };
    with("    env_file: bad.env")
        .connect("compose.yaml")
        .finds(&[LOOPBACK_ALONE])
        .says("bad.env:2");
    with("    env_file: [bad.env, {path: ./good.env}, {path: absent, required: false}]")
        .connect("compose.yaml")
        .finds(&[]);
    with(&format!(
        "    env_file: bad.env\n    environment: [{HOST}=w]"
    ))
    .connect("compose.yaml")
    .finds(&[]);
}

#[test]
fn an_env_file_that_is_also_given_is_not_a_second_worker() {
    let folder =
        one_service("    env_file: w.env").file("w.env", format!("CONNECT_GROUP_ID=g\n{HOST}=w"));
    folder
        .connect("w.env compose.yaml ./compose.yaml")
        .finds(&[]);
}

#[test]
fn a_missing_env_file_stops_the_check_only_for_a_worker() {
    one_service("    image: cp-kafka-connect\n    env_file: absent.env")
        .connect("compose.yaml")
        .is_refused("compose.yaml, line 4: can't read absent.env");
    compose(&[service("a", "a", ""), "  db: {env_file: absent.env}".into()])
        .finds(&[])
        .says("absent.env");
}

#[test]
fn a_variable_comes_from_the_environment_then_dotenv_then_its_default() {
    let folder = compose_file(&[service("a", "${NAME:-localhost}", "")]);
    folder.connect("compose.yaml").finds(&[LOOPBACK_ALONE]);
    let folder = folder.file(".env", "FIRST=a\nNAME=$FIRST");
    folder.connect("compose.yaml").finds(&[]);
    folder
        .variable("NAME", "x")
        .connect("compose.yaml")
        .finds(&[MAYBE_UNRESOLVABLE]);
}

#[test]
fn a_name_alone_passes_a_variable_on() {
    for environment in [format!("[{HOST}]"), format!("{{{HOST}: }}")] {
        let folder = one_service(&format!("    environment: {environment}"));
        folder
            .connect("compose.yaml")
            .finds(&[])
            .says("can't be known");
        folder
            .variable(HOST, "localhost")
            .connect("compose.yaml")
            .finds(&[LOOPBACK_ALONE]);
    }
}

#[test]
fn a_value_that_cannot_be_known_is_no_mistake() {
    for host in [
        "${UNSET}",
        "w-$UNSET",
        "${UNSET:?set it}",
        "$${HOSTNAME}",
        "$$(hostname -i)",
        "{{ host }}",
    ] {
        compose(&[service("a", host, ""), service("b", host, "")])
            .finds(&[])
            .says("rest.advertised.host.name");
    }
    compose(&[service("a", "a", ""), service("b", "x", "hostname: $UNSET")]).finds(&[]);
    for unknown in [
        "group.id=${env:G}",
        "group.id=green\nbootstrap.servers=${file:/a:b}",
        "config.storage.topic={{ t }}\nstatus.storage.topic={{ t }}",
    ] {
        workers(&["", unknown]).finds(&[]);
    }
    let secure = "    env_file: $UNSET\n    environment: [CONNECT_GROUP_ID=g, CONNECT_SECURITY_PROTOCOL=SSL]";
    one_service(secure).connect("compose.yaml").finds(&[]);
}

#[test]
fn one_unset_variable_is_still_one_cluster() {
    let text = format!(
        "{COMPOSE}{}{}",
        service("a", "a", ""),
        service("b", "localhost", "")
    );
    Folder::new()
        .file("c.yml", text.replace("kafka:9092", "$BROKERS"))
        .connect("c.yml")
        .finds(&[LOOPBACK]);
}

#[test]
fn an_override_amends_its_service() {
    for change in ["a", "!reset null"] {
        let folder = compose_file(&[service("a", "localhost", "image: i")]);
        let amendment = format!("services:\n  a:\n    environment:\n      {HOST}: {change}");
        let folder = folder
            .file("prod.yaml", &amendment)
            .file("compose.override.yaml", &amendment);
        folder.connect("compose.yaml prod.yaml").finds(&[]);
        folder
            .connect("compose.override.yaml compose.yaml")
            .finds(&[]);
    }
}

#[test]
fn extends_and_include_are_followed() {
    compose(&[service("a", "a", ""), "  b: {extends: a}".into()]).finds(&[DUPLICATE]);
    let folder = compose_file(&[service("a", "localhost", "")])
        .file(
            "x/extends.yaml",
            "services: {b: {extends: {file: ../compose.yaml, service: a}}}",
        )
        .file("includes.yaml", "include: [compose.yaml]");
    folder
        .connect("x/extends.yaml")
        .finds(&[LOOPBACK_ALONE])
        .says("worker b");
    folder
        .connect("includes.yaml compose.yaml")
        .finds(&[LOOPBACK_ALONE])
        .says("worker a");
    folder
        .connect("compose.yaml includes.yaml")
        .finds(&[LOOPBACK_ALONE]);
}

#[test]
fn other_images_have_other_prefixes() {
    for names in [
        "CONFIG_STORAGE_TOPIC=c, ADVERTISED_HOST_NAME",
        "KC_CONFIG_STORAGE_TOPIC=c, KC_REST_ADVERTISED_HOST_NAME",
    ] {
        one_service(&format!("    environment: [{names}=localhost]"))
            .connect("compose.yaml")
            .finds(&[LOOPBACK_ALONE]);
    }
}

#[test]
fn a_helper_that_is_named_after_connect_is_no_worker() {
    let with = |other: &str| {
        compose(&[
            service("a", "a", ""),
            format!("  {other}, env_file: absent.env}}"),
        ])
    };
    for helper in [
        "connector-init: {image: curlimages/curl",
        "wait-for-connect: {image: curlimages/curl",
        "ui: {image: landoop/kafka-connect-ui",
        "connect-setup: {build: .",
    ] {
        with(helper).finds(&[]).says("taken to be no worker");
    }
    for worker in [
        "w: {image: 'registry.test:5000/debezium/connect:2.7'",
        "w: {image: 'cp-kafka-connect-base:${TAG}'",
        "connect-2: {build: .",
        "connect: {image: $IMAGE",
    ] {
        with(worker).is_refused("can't read absent.env");
    }
}

#[test]
fn a_source_with_an_unknown_name_is_noted() {
    for body in ["    env_file: ${STAGE}.env", "    extends: ${STAGE}"] {
        let run = one_service(body).connect("compose.yaml");
        assert!(
            run.stderr.contains("compose.yaml:3: the name of"),
            "{run:?}"
        );
    }
    let run = one_service("    env_file: ${STAGE:-dev}.env")
        .file("dev.env", format!("{HOST}=w"))
        .connect("compose.yaml");
    assert_eq!(run.finds(&[]).stderr, "");
}
