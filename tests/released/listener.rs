//! The routes of `run --listen`, the fields of `/status.json`, and the metrics with their labels.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::pins::Facts;
use super::{Program, reports};
use crate::support::wait_until;

/// The head and the body.
fn request(address: &str, method: &str, path: &str) -> (String, String) {
    let (mut stream, mut text) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    (head.to_owned(), body.to_owned())
}

fn add_routes(facts: &mut Facts, address: &str) {
    for path in ["/", "/?still", "/metrics", "/healthz", "/status.json"] {
        for method in ["GET", "HEAD"] {
            let (head, _) = request(address, method, path);
            let kind = head.lines().find_map(|line| line.strip_prefix("content-type: ")).unwrap();
            facts.add(format!("{method} {path} answers {} with {}", &head[9..12], kind.split(';').next().unwrap()));
        }
    }
}

fn add_metrics(facts: &mut Facts, text: &str) {
    for (name, kind) in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
        facts.add(format!("{name} is a {kind}"));
    }
    for sample in text.lines().filter(|line| !line.starts_with('#')) {
        let Some((name, labels)) = sample.split_once('{') else { continue };
        let labels = labels.rsplit_once("\"}").unwrap().0.split("\",");
        for (label, value) in labels.map(|label| label.split_once("=\"").unwrap()) {
            // The other labels hold names that the user chose.
            let is_fixed = ["stage", "state", "kind", "brake", "le"].contains(&label);
            facts.add(format!("{name} has {label}{}", if is_fixed { format!("={value}") } else { String::new() }));
        }
    }
}

#[test]
fn every_route_field_and_metric_is_still_there() {
    let (db, cli) = reports::scene();
    let (program, mut facts) = (Program::to_record(&cli), Facts::default());
    program.ok("install");
    db.run("DELETE FROM parents WHERE id = 1; DELETE FROM strangers");
    let process = program.spawn("run --listen 127.0.0.1:0");
    let address = || Some(process.log().split_once("http://")?.1.split_once('/')?.0.to_owned());
    wait_until("the address is logged", || address().is_some());
    let address = address().unwrap();
    let metrics = || request(&address, "GET", "/metrics").1;

    db.wait_until_empty("logs WHERE id = 1");
    let _purge = reports::start_a_slow_purge(&db, &program);
    let last_to_come = ["kind=\"blocked\",database=\"main\"} 2", "left_seconds{", "timestamp_seconds{"];
    wait_until("the metrics show all the work", || last_to_come.iter().all(|sample| metrics().contains(sample)));
    add_metrics(&mut facts, &metrics());
    add_routes(&mut facts, &address);
    facts.add_fields("status", &serde_json::from_str(&request(&address, "GET", "/status.json").1).unwrap());
    facts.assert_include("listener");
}
