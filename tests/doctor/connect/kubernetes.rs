//! Manifests of Deployments, StatefulSets and Strimzi's resources.

use super::*;

const HOST: &str = "CONNECT_REST_ADVERTISED_HOST_NAME";

/// Ten lines, then `more` as the container's last variables or keys.
fn workload(kind: &str, metadata: &str, replicas: usize, group: &str, more: &str) -> String {
    format!(
        "\
apiVersion: apps/v1
kind: {kind}
metadata: {{{metadata}}}
spec:
 replicas: {replicas}
 template:
  spec:
   containers:
   - {{name: sidecar, env: [{{name: CONNECT_TIMEOUT, value: '5'}}]}}
   - {{name: connect, env: [{{name: CONNECT_GROUP_ID, value: {group}}}, {{name: CONNECT_CONFIG_STORAGE_TOPIC, value: configs}},
      {more}]}}
"
    )
}

fn strimzi(metadata: &str, spec: &str) -> String {
    format!(
        "apiVersion: kafka.strimzi.io/v1beta2\nkind: KafkaConnect\nmetadata: {{{metadata}}}\nspec: {{{spec}}}\n"
    )
}

fn check(documents: &[&str]) -> Run {
    Folder::new()
        .file("rendered", documents.join("---\n"))
        .connect("rendered")
}

#[test]
fn replicas_that_advertise_one_name_are_found() {
    let own_ip = "valueFrom: {fieldRef: {fieldPath: status.podIP}}";
    for (kind, replicas, value, expected) in [
        ("Deployment", 3, "value: localhost", &[LOOPBACK][..]),
        ("Deployment", 1, "value: localhost", &[LOOPBACK_ALONE]),
        ("Deployment", 3, "value: connect", &[DUPLICATE]),
        (
            "StatefulSet",
            2,
            "value: '$(CONNECT_GROUP_ID).svc'",
            &[DUPLICATE],
        ),
        ("StatefulSet", 2, "value: '$(POD_NAME).connect'", &[]),
        ("StatefulSet", 2, "value: '$$(CONNECT_GROUP_ID)'", &[]),
        ("Deployment", 1, "value: connect", &[]),
        ("Deployment", 3, own_ip, &[]),
    ] {
        let variable = format!("{{name: {HOST}, {value}}}");
        let manifest = workload(kind, "name: c", replicas, "blue", &variable);
        let run = check(&["", "apiVersion: v1\nkind: Service\n", &manifest]);
        assert_eq!(
            run.finds(expected).json()["workers"],
            serde_json::json!([format!("{kind}/c")])
        );
        if !expected.is_empty() {
            run.says("rendered:15").says("status.podIP");
        }
    }
}

#[test]
fn a_short_name_means_the_kafka_of_the_workers_namespace() {
    let worker = |metadata, replicas, group, server| {
        let variable = format!("{{name: CONNECT_BOOTSTRAP_SERVERS, value: '{server}:9092'}}");
        workload("Deployment", metadata, replicas, group, &variable)
    };
    let first = worker("name: a, namespace: one", 1, "blue", "kafka");
    for (metadata, replicas, server, expected) in [
        ("name: b, namespace: one", 1, "kafka", &[SHARED_TOPICS][..]),
        (
            "name: a, namespace: two",
            1,
            "kafka.one.svc.cluster.local",
            &[SHARED_TOPICS],
        ),
        ("name: b, namespace: two", 1, "kafka.one", &[SHARED_TOPICS]),
        ("name: b, namespace: two", 1, "kafka", &[]),
        ("name: b, namespace: one", 0, "kafka", &[]),
        // Applied in turn, the second would replace the first.
        ("name: a, namespace: one", 1, "kafka", &[]),
    ] {
        check(&[&first, &worker(metadata, replicas, "green", server)]).finds(expected);
    }
}

#[test]
fn variables_come_from_config_maps_in_any_file() {
    let map = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: m}}\ndata:\n  {HOST}: localhost\n  host: shared\n  services: none\n"
    );
    let by_key =
        format!("{{name: {HOST}, valueFrom: {{configMapKeyRef: {{name: m, key: host}}}}}}");
    let whole = "], envFrom: [{configMapRef: {name: m}}";
    for (more, expected, line) in [(&*by_key, DUPLICATE, 6), (whole, LOOPBACK, 5)] {
        let manifest = workload("Deployment", "name: c", 2, "blue", more);
        let folder = Folder::new()
            .file("map.yaml", &map)
            .file("c.yaml", manifest);
        folder
            .connect("c.yaml map.yaml")
            .finds(&[expected])
            .says(&format!("map.yaml:{line}"));
        folder.connect("c.yaml").finds(&[]).says("can't be known");
    }
}

#[test]
fn two_of_strimzis_clusters_must_not_share_topics_even_by_default() {
    let own = "groupId: b, configStorageTopic: c, offsetStorageTopic: o, statusStorageTopic: s";
    let first = strimzi("name: a", "bootstrapServers: 'kafka:9092'");
    for (spec, expected, words) in [
        ("", &[SHARED_TOPICS][..], "a group.id and three topics"),
        (
            "config: {group.id: b}",
            &[SHARED_TOPICS],
            "connect-cluster-configs",
        ),
        (own, &[], "KafkaConnect/b"),
    ] {
        let second = strimzi(
            "name: b",
            &format!("bootstrapServers: 'kafka:9092', {spec}"),
        );
        check(&[&first, &second]).finds(expected).says(words);
    }
    check(&[
        &first,
        &strimzi("name: b", "bootstrapServers: 'other:9092'"),
    ])
    .finds(&[]);
}

#[test]
fn what_strimzis_operator_overrules_is_no_finding() {
    let config = "rest.advertised.host.name: localhost, security.protocol: SSL, producer.security.protocol: SSL, internal.key.converter: x";
    check(&[&strimzi("name: a", &format!("config: {{{config}}}"))]).finds(&[REMOVED]);
}

#[test]
fn a_worker_of_a_kind_that_is_not_read_is_named_beside_one_that_is() {
    let other = |kind| workload(kind, "name: b", 1, "blue", "");
    let strimzis = |kind| strimzi("name: b", "bootstrapServers: k").replace("KafkaConnect", kind);
    let first = workload("Deployment", "name: a", 1, "blue", "");
    for second in [
        other("Deploymnet"),
        other("DaemonSet"),
        other("Deployment").replace("kind", "Kind"),
        strimzis("KafkaConect"),
    ] {
        check(&[&first, &second])
            .finds(&["warning connect-no-worker"])
            .says("rendered:13: the object of kind");
    }
    check(&[&other("DaemonSet")]).finds(&["warning connect-no-worker"]);
    let job = other("Job")
        .replace("CONNECT_", "OTHER_")
        .replace("STORAGE", "");
    check(&[&first, &job, &strimzis("KafkaBridge")]).finds(&[]);
}

#[test]
fn replicas_that_are_no_number_get_a_note() {
    for template in ["{{ .Values.replicas }}", "${REPLICAS}"] {
        let manifest = workload("Deployment", "name: c", 7, "blue", "").replace('7', template);
        check(&[&manifest])
            .finds(&[])
            .says("rendered:5: worker Deployment/c: checked as one replica");
    }
}

#[test]
fn the_list_that_kubectl_prints_is_read() {
    let list = r#"{"apiVersion": "v1", "kind": "List", "items": [
        {"kind": "KafkaConnect", "spec": {"configStorageTopic": "x", "statusStorageTopic": "x"}}]}"#;
    check(&[list]).finds(&[SHARED_TOPICS]);
}

#[test]
fn a_manifest_that_is_broken_or_expands_without_end_is_refused() {
    check(&["apiVersion: v1\nkind: [\n"]).is_refused("rendered, line");
    check(&[&workload("Deployment", "name: c", 1, "g", "A=b")])
        .is_refused("line 11: expected a `name`");
    let doubling = "{name: A, value: 'x$(A)$(A)'}, ".repeat(64);
    check(&[&workload("Deployment", "name: c", 1, "g", &doubling)]).is_refused("32 MB");
}
