//! Inputs from public bug reports, and scripts that each show one wrong verdict, loss or leak.

use std::process::Command;

use regex::Regex;
use serde_json::Value;

use crate::sandbox::{Sandbox, shared};

/// This script compares CPU times, so `bench/rehearsal` does its work.
const TIMED: &str = "nccl-rehearsal-quadratic.sh";

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn each_reported_input_gets_its_verdict() {
    let cases = std::fs::read(shared("field/reports/cases.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&cases).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let list = |key: &str| case[key].as_array().cloned().unwrap_or_default();
        let texts = |key| {
            list(key)
                .into_iter()
                .map(|text| text.as_str().unwrap().to_owned())
        };
        let file = shared(&format!("field/reports/{}", case["file"].as_str().unwrap()));
        let arguments: Vec<String> = texts("args")
            .map(|word| word.replace("FILE", file.to_str().unwrap()))
            .collect();
        let ran = Sandbox::new().flow(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
        // The file's own name must not satisfy a pattern.
        let printed = (ran.stdout + &ran.stderr).replace(file.to_str().unwrap(), "FILE");
        let context = format!("{}: {}\n{printed}", case["file"], case["why"]);
        assert!(
            list("exit").contains(&ran.code.into()),
            "exit {:?} for {context}",
            ran.code
        );
        for (key, is_wanted) in [("must", true), ("must_not", false)] {
            for pattern in texts(key) {
                assert_eq!(
                    Regex::new(&pattern).unwrap().is_match(&printed),
                    is_wanted,
                    "{key} {pattern} for {context}"
                );
            }
        }
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn each_script_that_shows_a_fault_finds_none() {
    let scripts = std::fs::read_dir(shared("field/faults")).unwrap();
    let scripts: Vec<_> = scripts
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with(TIMED))
        .collect();
    assert!(!scripts.is_empty());
    let failure = |script| {
        let output = Command::new("bash")
            .arg(&script)
            .env("FLOW", env!("CARGO_BIN_EXE_flow"))
            .output()
            .unwrap();
        (!output.status.success()).then_some((script, output))
    };
    let failures: Vec<(std::path::PathBuf, _)> = scripts.into_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}
