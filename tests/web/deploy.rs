//! As much of `deploy/` as can be checked without a container engine.

use serde_json::Value;

use super::*;

#[test]
fn alerts_fire_when_they_should() {
    Process::start(tool("promtool").args(["test", "rules", "tests/web/alerts_test.yml"])).finish().exits(0);
}

#[test]
fn alerts_name_only_metrics_that_exist() {
    let (_family, served) = hostile();
    let metrics = served.request("GET", "/metrics").body;
    let words = include_str!("../../deploy/alerts.yml").split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("pgsweep_")).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "no {name} in {metrics}");
    }
}

/// Runs a deployment's arguments, on loopback and with the test's config.
fn assert_serves(cli: &Cli, url: &str, arguments: impl IntoIterator<Item = String>) {
    let local = arguments.into_iter().map(|argument| match argument.ends_with(":9464") {
        true => "127.0.0.1:0".into(),
        false => argument.replace("/etc/pgsweep/", ""),
    });
    let served = Served::of(Process::start(cli.command(local).env("MAIN_URL", url)));
    served.wait_for("/healthz", "ok\n");
    served.process.terminate().exits(0);
}

#[test]
fn the_unit_is_valid_and_its_command_runs() {
    let (family, unit) = (Family::usual(), include_str!("../../deploy/pgsweep.service"));
    let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/pgsweep ")).unwrap();
    assert_serves(&family, "", command.split(' ').map(String::from));
    if tool("systemd-analyze").arg("--version").output().is_ok() {
        family.write("pgsweep.service", unit.replace("/usr/local/bin/pgsweep", env!("CARGO_BIN_EXE_pgsweep")));
        let verified = Process::start(tool("systemd-analyze").arg("verify").arg(family.path("pgsweep.service")));
        let verified = verified.finish().exits(0);
        assert!(!verified.stderr.contains("pgsweep.service"), "{verified}");
    }
}

#[test]
fn the_image_has_a_compiler_new_enough_and_its_command_runs() {
    let dockerfile = include_str!("../../deploy/Dockerfile");
    assert_mentions(dockerfile, &[concat!("FROM rust:", env!("CARGO_PKG_RUST_VERSION"))]);
    let command = dockerfile.lines().find_map(|line| line.strip_prefix("CMD ")).unwrap();
    assert_serves(&Family::usual(), "", serde_json::from_str::<Vec<String>>(command).unwrap());
}

#[test]
fn the_deployment_runs_with_its_config_map() {
    let (config_map, deployment) = include_str!("../../deploy/kubernetes.yml").split_once("\n---\n").unwrap();
    let [config_map, deployment] = [config_map, deployment].map(|text| serde_saphyr::from_str::<Value>(text).unwrap());
    let db =
        Db::new("CREATE TABLE projects (id int PRIMARY KEY); CREATE TABLE ci_pipelines (project_id int PRIMARY KEY)");
    let cli = Cli::new(&db, "");
    cli.write("pgsweep.yml", config_map["data"]["pgsweep.yml"].as_str().unwrap());
    Process::start(cli.command(["install"]).env("MAIN_URL", db.url())).finish().exits(0);
    let arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone();
    assert_serves(&cli, &db.url(), serde_json::from_value::<Vec<String>>(arguments).unwrap());
}
