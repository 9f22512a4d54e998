use figment::Figment;
use figment::providers::{Format, Serialized, Toml};
use serde_json::json;

use super::*;

#[test]
fn each_layer_wins_over_those_below() {
    let rename = |layer: &str, keys: &str| json!({"transform": {"rename": keys.chars().map(|k| (k.to_string(), format!("{layer}_{k}"))).collect::<BTreeMap<_, _>>()}});
    let mut project =
        Project::new().variable("HIGHWATER_TRANSFORM__RENAME__E", "env_e").set("transform.rename.f=set_f");
    project = project.variable("HIGHWATER_TRANSFORM__RENAME__F", "env_f");
    (project.options.profile, project.options.environment) = (Some("prod".into()), true);
    project.write("first.json", rename("first", "abcdef").to_string());
    project.write("second.yaml", format!("{ENDS}transform: {}", rename("second", "bcdef")["transform"]));
    let mut file = rename("file", "cdef");
    file["extends"] = json!(["first.json", "second.yaml"]);
    file["profiles"] = json!({"prod": rename("prod", "def")});

    let names: Vec<_> = project.load(&file.to_string()).transform.rename.into_iter().map(|(_, new)| new).collect();

    assert_eq!(names, ["first_a", "second_b", "file_c", "prod_d", "env_e", "set_f"]);
}

#[test]
fn lists_replace_and_null_unsets() {
    let mut project = Project::new().set("runtime.memory=null").set("load.cdc.preset=null");
    project.options.profile = Some("dev".into());
    project.write(
        "base.yaml",
        format!(
            "{ENDS}write: {{match_keys: [a, b]}}\nruntime: {{threads: 3, memory: 2G}}\nquarantine: {{path: q}}\n\
             profiles: {{dev: {{runtime: {{threads: ~}}}}}}"
        ),
    );
    let config = project.load("extends: base.yaml\nWRITE: {Match_Keys: [c]}\nquarantine:\n");
    assert_eq!(config.write.match_keys, ["c"]);
    assert_eq!((config.runtime.threads, config.runtime.memory), (None, None));
    assert!(config.quarantine.is_none() && config.load.cdc.is_none());
}

#[test]
fn the_name_is_never_inherited() {
    let mut project = Project::new();
    project.options.profile = Some("prod".into());
    project.write("base.yaml", format!("{ENDS}name: base\nprofiles: {{prod: {{name: base_prod}}}}"));
    assert_eq!(project.load("extends: base.yaml").name, "orders");
}

#[test]
fn paths_and_errors_belong_to_the_file_that_holds_them() {
    let project = Project::new();
    project.write("common/base.yaml", ENDS);
    let config = project.load("extends: common/base.yaml\nsource: {path: here}");
    let local = |block: &crate::config::PluginConfig| block.location("path").unwrap().local_path().unwrap().to_owned();
    assert_eq!(local(&config.source), project.folder.path().join("here"));
    assert_eq!(local(&config.target), project.folder.path().join("common/out"));
    assert!(config.target.error("path", "bad").message().ends_with("base.yaml, line 2: `target.path`: bad"));
}

#[test]
fn a_cycle_or_a_missing_base_is_refused() {
    let project = Project::new();
    project.write("a/base.yaml", "\nextends: ../orders.yaml");
    project.refuses("extends: a/base.yaml", &["base.yaml, line 2", "cycle"]);
    project.refuses("extends: gone.yaml", &["orders.yaml, line 1", "gone.yaml"]);
    for n in 0..40 {
        project.write(&format!("{n}.yaml"), format!("extends: [{0}.yaml, {0}.yaml]", n + 1));
    }
    project.write("40.yaml", "");
    project.refuses("extends: 0.yaml", &["64 files"]);
}

#[test]
fn an_unknown_profile_is_refused() {
    let mut project = Project::new();
    project.options.profile = Some("prd".into());
    project.refuses(&format!("{ENDS}profiles: {{prod: {{}}}}"), &["no profile `prd`", "did you mean `prod`"]);
}

#[test]
fn the_environment_is_read_only_when_asked_and_strays_do_no_harm() {
    let mut project = Project::new().variable("HIGHWATER_RUNTIME__THREADS", "3").variable("HIGHWATER_HOME", "/opt");
    assert_eq!(project.load(ENDS).runtime.threads, None);
    project.options.environment = true;
    assert_eq!(project.load(ENDS).runtime.threads, Some(3));
    project.variable("HIGHWATER_LOAD__MDOE", "full").refuses(ENDS, &["HIGHWATER_LOAD__MDOE", "did you mean `mode`"]);
}

#[test]
fn an_override_is_text_unless_it_is_a_list_or_a_map() {
    let config = Project::new()
        .set("write.match_keys=[a, b]")
        .set("source.path={a,b}/*.json # x: 'y'")
        .set("target.properties.delta.appendOnly=true")
        .set("target.properties.delta.gone=null")
        .load("source: {type: rich-files}\ntarget: {type: table, path: out, properties: {delta.gone: 1}}");
    assert_eq!(config.write.match_keys, ["a", "b"]);
    assert_eq!(config.source.get("path"), Some(&json!("{a,b}/*.json # x: 'y'")));
    let target: TableOptions = config.target.parse().unwrap();
    assert_eq!((target.path, json!(target.properties)), ("out".into(), json!({"delta.appendOnly": "true"})));
    Project::new().set("load.mode").refuses(ENDS, &["key.path=value"]);
    Project::new().set("load.mdoe=null").refuses(ENDS, &["--set", "did you mean `mode`"]);
}

#[test]
fn variables_expand_once() {
    let project = Project::new().variable("A", "${B}").variable("EMPTY", "").variable("N", "4");
    let config = project.load(
        "name: ${name}_${N}\nsource:\n  type: rich-files\n  path: ${A}/${EMPTY:-{x}}/${GONE:-${N}}/$${A}/$5/${name}\n\
         target: {type: table, path: out}\nruntime:\n  threads: ${N}\n  memory: ${GONE:-}",
    );
    assert_eq!(config.source.get("path"), Some(&json!("${B}/{x}/4/${A}/$5/orders_4")));
    assert_eq!((config.runtime.threads, config.runtime.memory), (Some(4), None));
    project
        .refuses(&format!("{ENDS}runtime:\n  threads: ${{GONE}}"), &["line 4", "`runtime.threads`", "GONE is not set"]);
    project.refuses(&format!("{ENDS}name: a${{b"), &["line 3", "$${"]);
}

#[test]
fn variables_are_bounded_in_depth_and_size() {
    let project = Project::new().variable("BIG", &"x".repeat(1 << 20));
    let nested = |depth| format!("{ENDS}name: {}n{}", "${GONE:-".repeat(depth), "}".repeat(depth));
    assert_eq!(project.load(&nested(8)).name, "n");
    project.refuses(&nested(9), &["8 levels"]);
    project.refuses(&format!("{ENDS}name: ${{BIG}}\nload:\n  step: {}", "${name}".repeat(9)), &["line 5", "4 MiB"]);
}

#[test]
fn a_figment_keeps_the_folder_lines_and_order_of_its_files() {
    let project = Project::new();
    let toml = "source = {type = 'rich-files', path = 'in'}\n[transform.rename]\nz = 'y'\na = 'b'\n";
    let figment = Figment::from(Toml::file(project.write("jobs/orders.toml", toml)))
        .merge(Serialized::default("target.path", "out"))
        .merge(Serialized::default("runtime.threads", 2));

    let config = PipelineConfig::from_figment(&figment).unwrap();

    assert_eq!((config.name.as_str(), config.target.plugin(), config.runtime.threads), ("orders", "delta", Some(2)));
    assert_eq!(config.source.base_dir("path"), project.folder.path().join("jobs"));
    assert_eq!(config.transform.rename, [("z".into(), "y".into()), ("a".into(), "b".into())]);
    let typo = figment.merge(Toml::file(project.write("more.toml", "[load]\nmdoe = 'full'")));
    assert!(PipelineConfig::from_figment(&typo).unwrap_err().message().contains("more.toml, line 2"));
}
