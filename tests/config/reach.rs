//! The address map, the proxy, and logins through other services, as people write them.

use redial::config::{Endpoint, SaslMechanism};

use crate::{assert_mentions, error_of, load, try_load, value, warning_of};

const OAUTH: &str = "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";

#[test]
fn a_map_matches_a_port_before_a_host_and_reads_back_as_it_is_shown() {
    let config = load(
        "broker.address.map=Kafka.=localhost, PLAINTEXT://kafka:9092 = :29092,\\\n  [::1]:1=[::2], all=a:7, all=a:7,",
    );
    for (from, to) in [
        ("KAFKA:9092", Some("localhost:29092")),
        ("kafka.:9093", Some("localhost:9093")),
        ("[::1]:1", Some("[::2]:1")),
        ("[::1]:2", None),
        ("all:1", Some("a:7")),
    ] {
        let mapped = config.broker_address_map.get(&from.parse().unwrap());
        assert_eq!(
            mapped,
            to.map(|it| it.parse::<Endpoint>().unwrap()),
            "{from}"
        );
    }
    let shown = value(&config, "broker.address.map");
    assert_eq!(load(format!("broker.address.map={shown}")), config);
}

#[test]
fn a_bad_map_or_url_says_what_is_wrong() {
    let many = Vec::from_iter((1..=10_001).map(|port| format!("a:{port}=b"))).join(",");
    for (name, written, fault) in [
        ("broker.address.map", "a:1", "is not FROM=TO"),
        ("broker.address.map", "a:1=19092", "write localhost:19092"),
        ("broker.address.map", "a:1=", "the host is missing"),
        ("broker.address.map", "a=b,A=c", "maps a to both b and c"),
        ("broker.address.map", "a=b c=d", "separated by commas"),
        ("broker.address.map", &many, "more than 10000"),
        ("proxy.url", "bastion:1080", "expected `socks5h://`"),
        ("proxy.url", "https://bastion", "expected `socks5h://`"),
        ("proxy.url", "http://bastion:0", "from 1 to 65535"),
        ("proxy.url", "socks5://ann@bastion", "1 to 255 bytes"),
        ("proxy.url", "http://ann:%ff@bastion", "write `%25`"),
        (URL, "ftp://id.example", "`https:`"),
        (URL, "https://", "is not a URL"),
        (URL, "https://id:12/3@id.example", "encode"),
    ] {
        assert_mentions(
            &error_of(format!("{name}={written}")),
            &[name, "settings:1", fault],
        );
    }
}

#[test]
fn a_url_is_shown_without_its_secrets() {
    for (name, written, shown) in [
        ("proxy.url", "SOCKS5H://bastion/", "socks5h://bastion:1080"),
        (
            "proxy.url",
            "'http://a:b@c#d@[::1]:3128'",
            "http://[hidden]@[::1]:3128",
        ),
        (
            URL,
            "https://a:b@id.example/t?k=v",
            "https://[hidden]@id.example/t?[hidden]",
        ),
    ] {
        assert_eq!(value(&load(format!("{name}={written}")), name), shown);
    }
}

#[test]
fn each_clients_way_to_name_an_endpoint_gives_the_same() {
    let [jaas, java, librdkafka] = [
        "sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
         sasl.jaas.config=OAuthBearerLoginModule required clientId='a' clientSecret='b' scope='c d' ssl.truststore.location='/ca';",
        "sasl.oauthbearer.client.credentials.client.id=a
         sasl.oauthbearer.client.credentials.client.secret=b
         sasl.oauthbearer.scope=c d
         https.ca.location=/ca
         sasl.jaas.config=OAuthBearerLoginModule required;",
        "sasl.oauthbearer.method=oidc
         sasl.oauthbearer.client.id=a
         sasl.oauthbearer.client.secret=b
         sasl.oauthbearer.scope=c d
         https.ca.location=/ca
         sasl.oauthbearer.method=default",
    ]
    .map(|it| load(format!("{OAUTH}{URL}=https://id.example/token\n{it}")));
    assert!(jaas == java && java == librdkafka);
    assert_eq!(
        jaas.security.oauth.client_secret.as_ref().unwrap().expose(),
        "b"
    );
    let line = |config: &redial::Config| {
        config
            .get("sasl.oauthbearer.scope")
            .unwrap()
            .origin
            .to_string()
    };
    assert!(line(&jaas).ends_with(":5") && line(&java).ends_with(":6"));
}

#[test]
fn the_later_of_a_file_and_an_endpoint_wins() {
    let (file, url) = (
        "sasl.oauthbearer.token.file=/t\n",
        format!("{URL}=https://id.example\n"),
    );
    assert_eq!(load(format!("{url}{file}")), load(file));
    assert_eq!(load(format!("{file}{url}")), load(&url));
}

#[test]
fn plain_http_gets_a_warning_beyond_loopback() {
    assert_mentions(
        &warning_of(&format!("{URL}=http://id.example")),
        &["plain `http:`"],
    );
    for host in ["localhost:8080", "127.0.0.2", "[::1]"] {
        load(format!("{URL}=http://{host}/token"));
    }
}

#[test]
fn a_value_that_used_to_have_no_effect_still_loads() {
    for name in [
        "https.ca.pem",
        "sasl.oauthbearer.method",
        "sasl.oauthbearer.header.urlencode",
    ] {
        assert_mentions(
            &warning_of(&format!("{name}=other")),
            &[name, "it is ignored"],
        );
    }
    let line = "sasl.jaas.config=OAuthBearerLoginModule required ssl.truststore.certificates=x;";
    assert_mentions(
        &warning_of(line),
        &["its option ssl.truststore.certificates is ignored"],
    );
}

#[test]
fn kerberos_is_read_from_either_client_and_needs_no_mechanism() {
    let module = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required";
    let [java, librdkafka] = [
        format!("{module} useKeyTab=true storeKey=true keyTab=\"file:/k\" principal=\"a@R\" serviceName=s;"),
        "sasl.kerberos.keytab=FILE:/k\nsasl.kerberos.principal=a@R\nsasl.kerberos.service.name=s".into(),
    ]
    .map(|it| try_load(format!("security.protocol=SASL_SSL\n{it}")).unwrap());
    assert_eq!(java, librdkafka);
    assert_eq!(value(&java, "sasl.kerberos.keytab"), "/k");
    assert_eq!(java.warnings().is_empty(), cfg!(feature = "kerberos"));
    assert_eq!(
        value(
            &load(format!("{module} keyTab=/k;")),
            "sasl.kerberos.keytab"
        ),
        ""
    );

    let service = "sasl.kerberos.service.name=kafka\nsecurity.protocol=SASL_SSL";
    for (content, expected) in [
        (format!("{module};"), SaslMechanism::Gssapi),
        (service.into(), SaslMechanism::Gssapi),
        (
            format!("{service}\nsasl.username=ann"),
            SaslMechanism::Plain,
        ),
        (
            format!("{service}\nsasl.mechanism=PLAIN"),
            SaslMechanism::Plain,
        ),
    ] {
        let config = try_load(&content).unwrap();
        assert_eq!(
            value(&config, "sasl.mechanism"),
            expected.as_str(),
            "{content}"
        );
    }
}

#[test]
fn a_role_beside_a_profile_gets_a_warning() {
    let line = "sasl.jaas.config=IAMLoginModule required awsProfileName=a awsRoleArn=b;";
    assert_mentions(&warning_of(line), &["sasl.aws.role.arn", "is ignored"]);
}

#[test]
fn strimzis_options_name_an_endpoint_but_only_for_client_credentials() {
    let strimzi = |options: &str| {
        format!(
            "{OAUTH}sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler
             sasl.jaas.config=OAuthBearerLoginModule required {options} oauth.client.id=a oauth.client.secret=b \
             oauth.token.endpoint.uri=\"https://id.example/token\" oauth.scope=c \
             oauth.ssl.truststore.location=/ca oauth.ssl.truststore.type=PEM oauth.sasl.extension.d=e;"
        )
    };
    let java = format!(
        "{OAUTH}{URL}=https://id.example/token
         sasl.jaas.config=OAuthBearerLoginModule required clientId=a clientSecret=b scope=c \
         ssl.truststore.location=/ca extension_d=e;"
    );
    assert_eq!(load(strimzi("")), load(java));
    for content in [
        strimzi("oauth.access.token.location=/t"),
        format!("sasl.oauthbearer.token.file=/t\n{}", strimzi("")),
    ] {
        assert_eq!(value(&load(content), URL), "/t");
    }
    for option in ["oauth.refresh.token", "oauth.password.grant.username"] {
        let content = strimzi(&format!("{option}=x"));
        assert_mentions(&warning_of(&content), &[option, "TokenProvider"]);
        assert_eq!(value(&try_load(content).unwrap(), URL), "");
    }
}

#[test]
fn a_jaas_line_replaces_all_that_an_earlier_one_set() {
    for (module, options) in [
        ("IAMLoginModule", "awsRoleArn=admin awsStsRegion=eu-west-1"),
        ("Krb5LoginModule", "useKeyTab=true keyTab=/k principal=a"),
        (
            "OAuthBearerLoginModule",
            "clientId=a clientSecret=b ssl.truststore.location=/ca",
        ),
    ] {
        let line = |options| format!("sasl.jaas.config={module} required {options};\n");
        let overridden =
            load(line(options)).with("sasl.jaas.config", format!("{module} required;"));
        assert_eq!(overridden.unwrap(), load(line("")));
    }
    let config =
        load("sasl.jaas.config=IAMLoginModule required awsRoleArn=a;\nsasl.aws.role.arn=b");
    let config = config.with("sasl.jaas.config", "IAMLoginModule required;");
    assert_eq!(value(&config.unwrap(), "sasl.aws.role.arn"), "b");
}
