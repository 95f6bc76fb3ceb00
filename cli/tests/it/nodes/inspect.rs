//! `flow inspect` on real captures.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, shared};

fn inspect(contents: &[u8]) -> Value {
    Sandbox::with_file("saved", contents)
        .flow(&["inspect", "saved", "-o", "json"])
        .json()["files"][0]
        .clone()
}

/// Labels round their figures, and give only a part of an error's message.
fn agrees(name: &str, label: &Value, fact: &Value) -> bool {
    match (label, fact) {
        (Value::Number(_), Value::Number(_)) => {
            (label.as_f64().unwrap() - fact.as_f64().unwrap()).abs()
                <= 0.001 * label.as_f64().unwrap()
        }
        (Value::String(part), Value::String(whole)) if name == "error" => whole.contains(part),
        _ => label == fact,
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn every_capture_agrees_with_its_label_however_it_was_saved() {
    let labels: Value =
        serde_json::from_slice(&fs::read(shared("field/tools/expected.json")).unwrap()).unwrap();
    for (file, label) in labels.as_object().unwrap() {
        let text = fs::read_to_string(shared("field/tools").join(file)).unwrap();
        let pasted = format!(
            "\u{feff}root@node:~# a command\r\n{}\r\nroot@node:~# ",
            text.replace('\n', "\r\n").replace('\t', "        ")
        );
        for contents in [text, pasted] {
            let found = inspect(contents.as_bytes());
            let allowed: &[&str] = match label["healthy"].as_bool() {
                Some(true) => &["pass"],
                Some(false) => &["fail"],
                None => &["pass", "warn"],
            };
            assert!(
                allowed.contains(&found["status"].as_str().unwrap()),
                "{file}: {found:#}"
            );
            for (name, value) in label["facts"].as_object().unwrap() {
                let fact = found["facts"]
                    .get(name)
                    .unwrap_or_else(|| panic!("{file} has no {name}"));
                assert!(
                    agrees(name, value, fact),
                    "{file}: {name} is {fact}, not {value}"
                );
            }
        }
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn every_tool_finds_the_soft_roce_port_that_is_down() {
    let read = |file: &str| inspect(&fs::read(shared("field/rdma/rxe").join(file)).unwrap());
    for file in [
        "ibstat.txt",
        "ibv_devinfo.txt",
        "rdma-link.txt",
        "rdma-link.json",
        "sysfs.txt",
    ] {
        let found = read(file);
        assert_eq!(
            (&found["status"], &found["facts"]["devices"]),
            (&json!("fail"), &json!(3)),
            "{file}"
        );
        let devices: Vec<&Value> = found["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| &finding["device"])
            .collect();
        assert_eq!(devices, ["rxe2"], "{file}");
    }
    for (file, status) in [
        ("ibv_devinfo-v.txt", "pass"),
        ("ibv_devices.txt", "warn"),
        ("none.ibv_devices.txt", "fail"),
        ("none.ibv_devinfo.txt", "fail"),
        ("none.ibstat.txt", "unsupported"),
    ] {
        assert_eq!(read(file)["status"], status, "{file}");
    }
    assert_eq!(read("sysfs.txt")["facts"]["roce_v2_ipv4_index"]["rxe1"], 1);
}

#[test]
fn the_text_names_the_gpu_its_evidence_and_a_fix() {
    let sandbox = Sandbox::with_file(
        "a.csv",
        "index, uuid, remapped_rows.failure\n5, GPU-abc, Yes\n",
    );
    let ran = sandbox.flow(&["inspect", "a.csv"]).exited(1);
    ran.says("gpu5: a bad row")
        .says("uuid GPU-abc")
        .says("remapping failure: Yes")
        .says("fix: replace the GPU");
}

#[test]
fn other_text_is_not_taken_for_a_tools() {
    for text in [
        "hello\n",
        "name, age\nx, 3\n",
        "{\"a\": [1]}",
        "GPU0\n[\n",
        "a/b:c\n",
    ] {
        assert_eq!(inspect(text.as_bytes())["tool"], json!(null), "{text}");
    }
}

fn capture(name: &str) -> String {
    fs::read_to_string(shared("field/tools").join(name)).unwrap()
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_healthy_capture_hides_no_faulty_one_in_the_same_file() {
    let labels: Value = capture("expected.json").parse().unwrap();
    let labelled = |healthy: bool| -> Vec<String> {
        let all = labels.as_object().unwrap().iter();
        all.filter(|(_, label)| label["healthy"] == healthy)
            .map(|(name, _)| capture(name))
            .collect()
    };
    let (mut healthy, mut faulty) = (labelled(true), labelled(false));
    healthy.push("JobID|State|ExitCode\n7|COMPLETED|0:0\n7.batch|COMPLETED|0:0\n".to_owned());
    faulty.push("JobID|State|ExitCode\n8|TIMEOUT|0:0\n8.batch|CANCELLED|0:15\n".to_owned());
    let pending = "<remapped_row_pending>";
    faulty.push(capture("nvidia-smi-qx-gb200-healthy.txt").replacen(
        &format!("{pending}No"),
        &format!("{pending}Yes"),
        1,
    ));
    let sandbox = Sandbox::new();
    let mut names = Vec::new();
    for (g, good) in healthy.iter().enumerate() {
        for (b, bad) in faulty.iter().enumerate() {
            for (order, text) in [format!("{good}\n{bad}"), format!("{bad}\n{good}")]
                .iter()
                .enumerate()
            {
                sandbox.write(names.push_mut(format!("{g}-{b}-{order}")), text);
            }
        }
    }
    let mut arguments = vec!["inspect", "-o", "json"];
    arguments.extend(names.iter().map(String::as_str));
    let report = sandbox.flow(&arguments).json();
    let files = report["files"].as_array().unwrap().iter();
    let missed: Vec<_> = files
        .filter(|file| file["status"] != "fail")
        // Two nodes that share no device's name read as one, whose bad port may be a spare.
        .filter(|file| file["status"] != "warn" || file["tool"] != "ibstat")
        // Other text after a table of jobs reads as damaged rows.
        .filter(|file| file["status"] != "error" || file["tool"] != "sacct")
        .map(|file| (&file["file"], &file["tool"], &file["status"]))
        .collect();
    assert!(names.len() > 50 && missed.is_empty(), "{missed:?}");
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_capture_that_stops_at_a_line_end_is_no_plain_pass() {
    for (name, lines) in [
        ("ibstat-h100-roce-two-down.txt", 50),
        ("perftest-write-loopback-mb.txt", 30),
        ("nvidia-smi-q-a10-remap-pending.txt", 130),
    ] {
        let start: String = capture(name).split_inclusive('\n').take(lines).collect();
        assert_eq!(inspect(start.as_bytes())["status"], "warn", "{name}");
    }
}

#[test]
fn what_cannot_be_read_or_checked_is_no_pass() {
    let table =
        "index, ecc.errors.uncorrected.volatile.total, remapped_rows.pending\n0, 0, No\n1, 0, ";
    for (end, status) in [
        ("No", "pass"),
        ("Yes", "fail"),
        ("Ye", "error"),
        ("", "error"),
    ] {
        assert_eq!(
            inspect(format!("{table}{end}").as_bytes())["status"],
            status,
            "{end}"
        );
    }
    Sandbox::with_file("saved", format!("{table}No"))
        .flow(&["inspect", "saved", "--rails", "8"])
        .exited(2)
        .says("`--rails` cannot be checked");
}

#[test]
fn a_gzipped_file_is_judged_like_a_plain_one() {
    let sandbox = Sandbox::with_file("a.csv", "index, remapped_rows.failure\n5, Yes\n");
    let gzip = std::process::Command::new("gzip")
        .arg(sandbox.path("a.csv"))
        .status();
    assert!(gzip.unwrap().success());
    sandbox
        .flow(&["inspect", "a.csv.gz"])
        .exited(1)
        .says("gpu5: a bad row");
}
