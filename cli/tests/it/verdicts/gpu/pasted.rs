//! `flow inspect` on text as people paste and pipe it.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox, shared};

const PENDING: &str = "Remapped Rows\n    Uncorrectable Error : 4\n    Pending : Yes\n";

/// What may stand before each line: a quote, pdsh, `srun -l`, mpirun, `kubectl logs`, a comment.
const PREFIXES: [&str; 8] = [
    "> ",
    "> > ",
    "gpu-07: ",
    " 3: ",
    "[1,0]<stdout>:",
    "[pod/a/b] ",
    "2025-01-21T04:40:44.28Z ",
    "# ",
];

fn pasted(text: &str, prefix: &str) -> String {
    let lines: String = text
        .lines()
        .flat_map(|line| [prefix, line.trim(), "\n"])
        .collect();
    format!("```console\nme@login:~$ a command\n{lines}```\n")
}

#[test]
fn an_excerpt_fails_behind_any_prefix() {
    for prefix in PREFIXES {
        Sandbox::with_file("saved", pasted(PENDING, prefix))
            .flow(&["inspect", "saved"])
            .exited(1)
            .says("wait for a reset to be remapped");
    }
}

#[test]
fn of_interleaved_nodes_the_faulty_one_is_named() {
    let text = "n1: index, remapped_rows.pending\nn2: index, remapped_rows.pending\nn2: 0, Yes\nn1: 0, No\n";
    let ran = Sandbox::with_file("saved", text)
        .flow(&["inspect", "saved"])
        .exited(1);
    ran.says("n2 gpu0: bad rows");
    assert!(!ran.stdout.contains("n1 gpu0"), "{}", ran.stdout);
}

#[test]
fn a_healthy_table_hides_no_warning_of_the_kernel() {
    let text = "index, ecc.errors.uncorrected.volatile.total\n0, 0\n[9.0] pcieport 0000:00:01.0: pciehp: Slot(4): Link Down\n";
    let ran = Sandbox::with_file("saved", text).flow(&["inspect", "saved", "-o", "json"]);
    assert_eq!(ran.json()["status"], "warn");
}

#[test]
fn utf16_is_read_from_a_pipe() {
    let text = format!("\u{feff}{PENDING}");
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(&["inspect", "-"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let encoded: Vec<u8> = text.encode_utf16().flat_map(bytes).collect();
        child.stdin.take().unwrap().write_all(&encoded).unwrap();
        Ran::from(child.wait_with_output().unwrap())
            .exited(1)
            .says("remapped");
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn every_capture_keeps_its_verdict_when_it_is_unindented_and_prefixed() {
    let labels: Value =
        serde_json::from_slice(&fs::read(shared("field/tools/expected.json")).unwrap()).unwrap();
    let sandbox = Sandbox::new();
    let mut names = Vec::new();
    for file in labels.as_object().unwrap().keys() {
        let text = fs::read_to_string(shared("field/tools").join(file)).unwrap();
        sandbox.write(names.push_mut(file.clone()), &text);
        for (number, prefix) in PREFIXES.iter().enumerate() {
            sandbox.write(
                names.push_mut(format!("{file}-{number}")),
                pasted(&text, prefix),
            );
        }
    }
    let mut arguments = vec!["inspect", "-o", "json"];
    arguments.extend(names.iter().map(String::as_str));
    let report = sandbox.flow(&arguments).json();
    for forms in report["files"]
        .as_array()
        .unwrap()
        .chunks(PREFIXES.len() + 1)
    {
        for form in forms {
            assert_eq!(form["status"], forms[0]["status"], "{}", form["file"]);
        }
    }
}
