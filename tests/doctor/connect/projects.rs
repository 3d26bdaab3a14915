//! Which Compose files make one project, and how they add up.

use super::*;

fn amendment(host: &str, keys: &str) -> String {
    format!(
        "services:\n  a: {{environment: {{CONNECT_REST_ADVERTISED_HOST_NAME: {host}}}, {keys}}}"
    )
}

fn pair(host: &str) -> String {
    COMPOSE.to_owned() + &service("a", host, "image: i") + &service("b", "b", "image: i")
}

#[test]
fn an_amendment_applies_wherever_it_is_given() {
    for (base, name, keys) in [
        ("compose.yaml", "compose.sec.yaml", ""),
        ("compose.yaml", "compose.prod.yaml", "image: 'i:2'"),
        ("stack.yml", "stack-prod.yml", "image: 'i:2'"),
        ("stack.yml", "auth.yml", ""),
    ] {
        for (before, after, expected) in
            [("a", "localhost", &[LOOPBACK][..]), ("localhost", "a", &[])]
        {
            let folder = Folder::new()
                .file(base, pair(before))
                .file(name, amendment(after, keys));
            folder.connect(&format!("{name} {base}")).finds(expected);
            folder.connect(&format!("{base} {name}")).finds(expected);
        }
    }
}

#[test]
fn amendments_keep_their_order() {
    let folder = Folder::new()
        .file("compose.yaml", pair("a"))
        .file("bad.yaml", amendment("localhost", ""))
        .file("good.yaml", amendment("a", "image: j"));
    folder.connect("bad.yaml compose.yaml good.yaml").finds(&[]);
    folder
        .connect("compose.yaml good.yaml bad.yaml")
        .finds(&[LOOPBACK]);
}

#[test]
fn a_service_is_never_compared_with_itself() {
    let folder = Folder::new()
        .file("dev.yaml", pair("a"))
        .file("prod.yaml", pair("a"))
        .file("small.yaml", amendment("a", ""))
        .file("x/compose.yaml", pair("a") + "name: shop")
        .file("y/compose.yaml", pair("a") + "name: shop");
    folder
        .connect("dev.yaml prod.yaml")
        .finds(&[])
        .says("check each alone");
    assert_eq!(folder.connect("dev.yaml small.yaml").finds(&[]).stderr, "");
    folder.connect("x/compose.yaml y/compose.yaml").finds(&[]);
}

#[test]
fn folders_of_one_name_are_two_projects_unless_the_files_name_one() {
    let check = |name: &str| {
        let green = COMPOSE.replace("blue", "green");
        Folder::new()
            .file(
                "orders/docker/c.yml",
                COMPOSE.to_owned() + &service("a", "a", "") + name,
            )
            .file(
                "billing/docker/c.yml",
                green + &service("b", "b", "") + name,
            )
            .connect("orders/docker/c.yml billing/docker/c.yml")
    };
    check("").finds(&[]);
    check("name: $UNSET").finds(&[]);
    check("name: shop").finds(&[SHARED_TOPICS]);
}

#[test]
fn a_project_may_join_the_network_of_another() {
    let guest = COMPOSE
        .replace("blue", "green")
        .replace("  kafka:\n", "  other:\n")
        + &service("c", "c", "")
        + "networks: {default: {name: orders_default, external: true}}";
    Folder::new()
        .file("orders/c.yml", pair("a"))
        .file("billing/c.yml", guest)
        .connect("orders/c.yml billing/c.yml")
        .finds(&[SHARED_TOPICS]);
}

#[test]
fn a_dotenv_that_is_given_is_a_worker_unless_it_feeds_one() {
    let dotenv = "CONNECT_GROUP_ID=g\nCONNECT_REST_ADVERTISED_HOST_NAME=localhost\nTAG=1";
    let with =
        |host, dotenv| compose_file(&[service("a", host, "image: i:$TAG")]).file(".env", dotenv);
    with("a", dotenv)
        .connect("compose.yaml .env")
        .finds(&[LOOPBACK_ALONE])
        .says(".env:2");
    with("a", dotenv).connect("compose.yaml").finds(&[]);
    with("a", "TAG=1").connect("compose.yaml .env").finds(&[]);
    with("$CONNECT_REST_ADVERTISED_HOST_NAME", dotenv)
        .connect("compose.yaml ./.env")
        .finds(&[LOOPBACK_ALONE])
        .says("worker a")
        .says("not checked as a worker of its own");
}

#[test]
fn a_service_with_no_image_amends_its_namesake_in_another_folder() {
    let with_helper = amendment("localhost", "") + "\n  certificates: {image: i}";
    for text in [amendment("localhost", ""), with_helper] {
        let folder = Folder::new()
            .file("base/compose.yaml", pair("a"))
            .file("tls/compose.yaml", text);
        for files in [
            "base/compose.yaml tls/compose.yaml",
            "tls/compose.yaml base/compose.yaml",
        ] {
            let run = folder.connect(files);
            run.finds(&[LOOPBACK]).says("tls/compose.yaml:2");
            assert_eq!(run.json()["workers"], serde_json::json!(["a", "b"]));
        }
    }
}

#[test]
fn an_amendment_goes_to_the_nearest_project_before_it() {
    let green = pair("localhost").replace("blue", "green");
    let folder = Folder::new()
        .file("x/compose.yaml", pair("a"))
        .file("y/compose.yaml", green)
        .file("fixes/y.yaml", amendment("a", ""));
    folder
        .connect("x/compose.yaml y/compose.yaml fixes/y.yaml")
        .finds(&[]);
    folder
        .connect("x/compose.yaml fixes/y.yaml y/compose.yaml")
        .finds(&[LOOPBACK]);
}

#[test]
fn an_amendment_takes_its_files_and_variables_from_the_folder_of_the_base() {
    Folder::new()
        .file("compose.yaml", pair("a"))
        .file(".env", "HOST=localhost")
        .file("old.env", "CONNECT_INTERNAL_KEY_CONVERTER=x")
        .file("tls/.env", "HOST=a")
        .file("tls/more.yaml", amendment("$HOST", "env_file: old.env"))
        .connect("compose.yaml tls/more.yaml")
        .finds(&[LOOPBACK, REMOVED]);
}
