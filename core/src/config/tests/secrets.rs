use serde_json::json;

use super::*;
use crate::config::PluginConfig;
use crate::registry::PluginKind;

fn with_source(keys: &str) -> String {
    format!("target: {{type: table, path: out}}\nsource:\n  type: rich-files\n  {keys}")
}

#[test]
fn secrets_are_hidden_in_messages_and_debug_output() {
    for (keys, repeated) in [
        ("connection: Driver={A B};Server=db;PWD=hunter22;UID=me", "hunter22"),
        ("connection: DSN=db; Password = {a;hunter}}22}", "a;hunter}22"),
        ("connection: postgres://me:hunter%2F22@db/shop", "hunter/22"),
        ("api_token: aHVudGVy+hunter22==", "aHVudGVy%2Bhunter22%3D%3D"),
        ("api_token: Bearer hunter22", "hunter22"),
        ("path: https://acct.blob.core.windows.net/c/p?sv=1&sig=hunter22", "sig=hunter22"),
        ("path: s3://id:hunter/22@bucket/p", "hunter/22"),
        ("storage_options: {AWS_SECRET_ACCESS_KEY: hunter22}", "hunter22"),
        ("storage_options: {azure_storage_sas_key: 'sv=1&sig=hunter22'}", "sig=hunter22&sv=1"),
    ] {
        let config = Project::new().load(&with_source(keys));
        let shown = config.redact(&format!("db said: {repeated}."));
        assert!(shown.starts_with("db said: ") && shown.contains("***") && !shown.contains("hunter"), "{shown}");
        assert!(!format!("{config:?}").contains("hunter"), "{config:?}");
    }
}

#[test]
fn a_variable_that_is_named_like_a_secret_is_hidden_under_any_key() {
    let project = Project::new().variable("PII_SECRET", "hunter22").variable("REGION", "europe");
    let config = project.load(&with_source("path: in/${REGION}/${PII_SECRET}"));
    assert_eq!(config.redact("cannot list in/europe/hunter22"), "cannot list in/europe/***");
}

#[test]
fn what_is_no_secret_stays_readable() {
    let config = Project::new().load(&with_source(
        "connection: Server=db;PWD=a\n  path: abfss://lake@acct.dfs.core.windows.net/p\n  \
         storage_options: {aws_region: eu-west-1, aws_skip_signature: true}",
    ));
    let text = "table lake at db in eu-west-1: true";
    assert_eq!(config.redact(&format!("{text}; PWD=a")), format!("{text}; PWD=***"));
}

#[test]
fn config_errors_quote_no_secret() {
    let project = Project::new();
    for keys in [
        "connection: 'Server=db;PWD=hunter22",
        "connection: {Driver};PWD=hunter22",
        "connection: {Server=db;PWD=hunter22}",
        "connection: PWD=hunter22: x",
        "connection: PWD=${hunter22!",
        "conection: PWD=hunter22",
        "api_token: *hunter22",
        "api_token: !hunter22",
        "api_token=hunter22: x",
        "storage_options: secret_access_key=hunter22",
        "storage_options: {secret_access_key: [hunter22]}",
    ] {
        match project.load_as("p.yaml", with_source(&format!("path: in\n  {keys}"))) {
            Ok((config, _)) => assert!(!format!("{:?}", config.source.parse::<Options>()).contains("hunter"), "{keys}"),
            Err(error) => assert!(!error.to_string().contains("hunter"), "{error}"),
        }
    }
    assert!(!project.refuses_as("p.toml", "token = hunter22", &["line 1"]).contains("hunter"));
    assert!(!project.refuses_as("p.json", "{\"token\": hunter22}", &["line 1"]).contains("hunter"));
}

#[test]
fn a_secret_from_a_variable_travels_as_its_name() {
    let mut project = Project::new().variable("PW", "hunter22").variable("HOST", "db");
    project = project.variable("HIGHWATER_SOURCE__API_TOKEN", "hunter33");
    project.options.environment = true;
    let config = project.load(&with_source(
        "path: in\n  connection: Server=${HOST};PWD={${PW}}\n  \
         storage_options: {region: eu, secret_access_key: '${PW}', token: hunter44}",
    ));

    let portable = config.source.to_portable(PluginKind::Source).unwrap();
    let there =
        PluginConfig::from_portable_with(&portable, &|name| (name != "HOST").then(|| format!("<{name}>"))).unwrap();

    assert!(!portable.to_string().contains("hunter"), "{portable}");
    let options: Options = there.parse().unwrap();
    assert_eq!(options.connection.unwrap(), "Server=db;PWD={<PW>}");
    assert_eq!(options.api_token.unwrap(), "<HIGHWATER_SOURCE__API_TOKEN>");
    assert_eq!(there.get("storage_options"), Some(&json!({"region": "eu", "secret_access_key": "<PW>"})));
    assert_eq!(there.base_dir("path"), project.folder.path());
    let unset = PluginConfig::from_portable_with(&portable, &|_| None).unwrap_err();
    assert!(unset.message().contains("the variable PW, which is not set"), "{unset}");
}

#[test]
fn an_executor_may_have_its_own_password_but_not_its_own_database() {
    let project = Project::new().variable("DB", "Server=db;Database=shop;PWD=hunter22");
    let config = project.load(&with_source("path: in\n  connection: ${DB}"));
    let portable = config.source.to_portable(PluginKind::Source).unwrap();
    let with = |value: &str| PluginConfig::from_portable_with(&portable, &|_| Some(value.to_owned()));

    let own_password: Options = with("Server=db;Database=shop;PWD=another").unwrap().parse().unwrap();
    let own_database = with("Server=db;Database=copy;PWD=hunter22").unwrap_err();

    assert_eq!(own_password.connection.unwrap(), "Server=db;Database=shop;PWD=another");
    assert!(own_database.message().contains("`source.connection` differs"), "{own_database}");
}

#[test]
fn a_secret_variable_is_withheld_under_any_key_and_must_be_the_same_there() {
    let project = Project::new().variable("PW", "hunter22").variable("PII_SECRET", "hunter33").variable("PWD", "/in");
    let config = project.load(&with_source(
        "path: ${PWD}\n  connection: Server=db;PWD=${PW}\n  groups: {a: ['x ${PII_SECRET}', 'y ${PW}']}",
    ));
    let portable = config.source.to_portable(PluginKind::Source).unwrap();
    let with = |secret: &str| {
        let variables = [("PW", "hunter22"), ("PII_SECRET", secret)];
        PluginConfig::from_portable_with(&portable, &|name| Some(variables.iter().find(|it| it.0 == name)?.1.into()))
    };

    let (same, other) = (with("hunter33").unwrap(), with("another").unwrap_err());

    assert!(!portable.to_string().contains("hunter"), "{portable}");
    assert_eq!(same.get("groups.a"), Some(&json!(["x hunter33", "y hunter22"])));
    assert!(other.message().contains("`source.groups.a` differs"), "{other}");
}

#[test]
fn a_secret_that_is_written_out_does_not_travel() {
    for keys in [
        "connection: Server=db;PWD=hunter22",
        "connection: Server=db;PWD=${GONE:-hunter22}",
        "connection: Server=db;PWD=hunter${PW}",
        "api_token: hunter22",
        "path: https://acct.blob.core.windows.net/c?sig=hunter22",
    ] {
        let config = Project::new().variable("PW", "22").load(&with_source(keys));
        let error = config.source.to_portable(PluginKind::Source).unwrap_err().to_string();
        assert!(error.contains("line 4") && error.contains("${VAR}") && !error.contains("hunter"), "{error}");
    }
}
