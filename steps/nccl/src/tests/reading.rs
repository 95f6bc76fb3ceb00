use std::io::{Read, Write as _};

use flate2::write::GzEncoder;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// All that a run says, apart from the lines that it cites.
fn meaning(log: impl Read) -> Value {
    let report = judge(log, &net());
    let mut run = serde_json::to_value(&report.runs[0]).unwrap();
    for key in ["evidence", "first_line", "last_line"] {
        run[key] = Value::Null;
    }
    json!([report.status, report.runs.len(), run])
}

fn each_line(change: impl Fn(&str) -> String) -> String {
    NET.text().lines().map(|line| change(line) + "\n").collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Adds the column of `-S 1`.
fn stamp(line: &str) -> String {
    if line.contains("float") {
        format!("{line}  2026-01-02 03:04:05")
    } else {
        line.to_owned()
    }
}

/// Adds the columns of `-I 1` too.
fn statistics(line: &str) -> String {
    if line.contains("float") {
        let more = "  1.5 2.5 2.4 0.31";
        stamp(&(line.replacen("  0  1234", &format!("  0{more}  1234"), 1) + more))
    } else {
        line.replace("#wrong", "#wrong i_min i_max i_p99 i_cv%")
    }
}

#[test]
fn however_a_log_was_saved_it_means_the_same() {
    let log = NET.text();
    let (first, second) = log.as_bytes().split_at(log.len() / 2);
    let latin_1 = |byte| (byte == b'(').then_some(0xe9).into_iter().chain([byte]);
    let variants: [(&str, Vec<u8>); 22] = [
        ("quoted", each_line(|line| format!("> > {line}")).into()),
        ("no-break spaces", log.replace("  ", "\u{a0} ").into()),
        (
            "journalctl",
            each_line(|line| format!("Jan  2 03:04:05 login run.sh[7]: {line}")).into(),
        ),
        (
            "Compose",
            each_line(|line| format!("launcher-1  | {line}")).into(),
        ),
        (
            "SkyPilot",
            each_line(|line| format!("(head, rank=0, pid=7) {line}")).into(),
        ),
        (
            "RCCL's settings",
            log.replace(
                "nThread 1 nGpus 1 minBytes",
                "nThreads: 1 nGpus: 1 nRanks: 1 minBytes:",
            )
            .into(),
        ),
        (
            "RCCL's further columns",
            log.replace("#wrong\n", "#wrong algo proto nchannels\n")
                .replace("  0\n", "  0 RING SIMPLE 32\n")
                .into(),
        ),
        (
            "a line in the footer",
            log.replace(
                "100.5 \n#",
                "100.5n1:7:9 [0] NCCL INFO Destroy COMPLETE\n#n1:7:9 [0] NCCL INFO x",
            )
            .into(),
        ),
        (
            "kubectl",
            each_line(|line| format!("[pod/l-0/node] 2026-01-02T03:04:05.1Z [1,0]<stdout>:{line}"))
                .into(),
        ),
        ("srun", each_line(|line| format!("P0  0: {line}")).into()),
        (
            "colours",
            each_line(|line| {
                format!(
                    "\x1b[1;32m{}\x1b[0m",
                    line.replace("INFO", "\x1b[34mINFO\x1b[m")
                )
            })
            .into(),
        ),
        ("CRLF", log.replace('\n', "\r\n").into()),
        ("CR", log.replace('\n', "\r").into()),
        (
            "no #",
            each_line(|line| line.trim_start_matches('#').to_owned()).into(),
        ),
        ("no header", NET.without("algbw").into()),
        ("-S", each_line(stamp).into()),
        ("-I", each_line(statistics).into()),
        (
            "-I without header",
            each_line(|line| {
                if line.contains("algbw") {
                    String::new()
                } else {
                    statistics(line)
                }
            })
            .into(),
        ),
        ("Latin-1", log.bytes().flat_map(latin_1).collect()),
        ("byte order mark", format!("\u{feff}{log}").into()),
        (
            "UTF-16",
            format!("\u{feff}{log}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        ("gzip in two members", [gzip(first), gzip(second)].concat()),
    ];
    let want = meaning(log.as_bytes());
    assert_eq!(want[0], "pass");
    for (name, bytes) in variants {
        assert_eq!(meaning(&bytes[..]), want, "{name}");
    }
}

#[test]
fn rows_are_joined_around_whatever_interrupts_them() {
    let want = meaning(NET.text().as_bytes());
    for interruption in [
        "n1:7:9 [0] NCCL INFO Connected all trees\n",
        "n1:7:9 [0] NCCL INFO Connected all trees\nn0:7:9 [0] NCCL INFO a message\nof two lines\n",
        "[2026-01-02 03:04:05] n1:7:9 [0] NCCL INFO Connected all trees\n",
        "[1,4]<stdout>:n1:7:9 [0] NCCL INFO Connected all trees\n[1,0]<stdout>:",
        "[1,0]<stdout>:",
        "\nn1:7:9 [0] net.cc:1 NCCL WARN nothing serious\n",
    ] {
        for header in ["", "algbw"] {
            for places in [&["  -1"][..], &["  0  1234"], &["  -1", "  0  1234"]] {
                let splice = |line: &str| match line.contains("float") {
                    true => places.iter().fold(line.to_owned(), |line, place| {
                        let at = line.find(place).unwrap() + place.trim_end_matches("  1234").len();
                        format!("{}{interruption}{}", &line[..at], &line[at..])
                    }),
                    _ if !header.is_empty() && line.contains(header) => String::new(),
                    _ => line.to_owned(),
                };
                assert_eq!(
                    meaning(each_line(splice).as_bytes()),
                    want,
                    "{interruption:?} {places:?} {header}"
                );
            }
        }
    }
}

#[test]
fn a_line_that_interrupts_a_row_is_evidence_of_its_own_host() {
    let fallback = "  -1n1:7:9 [0] NCCL INFO Channel 01/0 : 4[0] -> 0[0] [send] via NET/Socket/0\n";
    let run = run(&NET.text().replacen("  -1", fallback, 1), &net());
    assert_eq!(
        (run.rows, run.findings[0].hosts.clone()),
        (15, vec!["n1".to_owned()])
    );
}

#[test]
fn a_good_run_hides_no_bad_one_however_many_there_are() {
    let good = Log {
        last_size: 20,
        ..NET
    }
    .without("NCCL INFO")
    .replace("     1048576  262144", "4294967296  1073741824");
    let log = good.repeat(8200) + &good.replace("0 OK", "1 FAILED") + &good;
    let report = judge(log.as_bytes(), &Criteria::default());
    assert_eq!(
        (report.status, report.runs.len(), report.runs_left_out),
        (Status::Fail, 8193, 9)
    );
    assert_eq!(report.runs[8192].status, Status::Fail);
}

#[test]
fn what_is_no_whole_log_is_an_error() {
    let zipped = gzip(NET.text().as_bytes());
    for log in [
        &b""[..],
        b"hello\n1 2 three\n",
        b"{\"kind\": \"Pod\"}",
        &zipped[..zipped.len() - 4],
    ] {
        let report = judge(log, &Criteria::default());
        assert!(
            report.status == Status::Error && report.error.is_some(),
            "{report:#?}"
        );
    }
}

fn json_log(average: &str) -> Value {
    let half = json!({"time": 91_658.0, "alg_bw": 187.43, "bus_bw": 328.0, "nwrong": 0.0});
    json!({
        "version": 1,
        "args": ["/opt/nccl-tests/build/all_reduce_perf", "-J", "hunter2.json"],
        "env": ["AWS_SECRET_ACCESS_KEY=hunter2", "NOTE=Test NCCL failure hunter2", "X=\"size\""],
        "config": {"nthreads": 1, "ngpus": 4, "devices": [
            {"rank": 0, "hostname": "n0", "device_info": "NVIDIA GB200"},
            {"rank": 1, "hostname": "n1", "device_info": "NVIDIA GB200"},
        ]},
        "results": [{"size": 17_179_869_184_u64, "count": 4_294_967_296_u64, "type": "float", "redop": "sum", "root": "    -1", "out_of_place": half, "in_place": half}],
        "out_of_bounds": {"count": 0, "okay": "true"},
        format!("average_bus_{average}"): {average: 328.0, "okay": "unchecked"},
        "errors": [""],
    })
}

#[test]
fn json_is_read_in_both_spellings() {
    for average in ["bandwidth", "bandwidith"] {
        let text = format!("{:#}", json_log(average));
        let run = judge(text.as_bytes(), &Criteria::default()).runs.remove(0);
        assert_eq!(
            run.summary(),
            "all_reduce of 8 ranks on 2 hosts: 328.00 GB/s over an unknown transport"
        );
        assert_eq!(
            (run.status, run.avg_busbw, run.wrong, run.complete),
            (Status::Pass, Some(328.0), Some(0), true)
        );
        let peak = run
            .evidence
            .iter()
            .find(|evidence| evidence.shows == "peak")
            .unwrap();
        assert!(
            text.lines()
                .nth(usize::try_from(peak.line).unwrap() - 1)
                .unwrap()
                .contains("\"size\": 1717")
        );
    }
    let text = json_log("bandwidth").to_string();
    for (old, new, want) in [
        ("\"nwrong\":0.0", "\"nwrong\":3.0", "fail wrong_results"),
        (
            "\"nwrong\":0.0",
            "\"nwrong\":null",
            "warn unchecked_results",
        ),
        (
            "\"okay\":\"true\"",
            "\"okay\":\"false\"",
            "fail wrong_results",
        ),
        (
            "\"bus_bw\":328.0",
            "\"bus_bw\":\"nan\"",
            "error not_a_number",
        ),
        ("average_bus", "other", "error incomplete"),
    ] {
        let report = judge(text.replace(old, new).as_bytes(), &Criteria::default());
        assert_eq!(verdict_of(&report.runs[0]), want);
    }
}

#[test]
fn the_environment_in_json_reaches_no_report() {
    let value = json_log("bandwidth");
    let (compact, pretty) = (value.to_string(), format!("{value:#}"));
    let mut logs = vec![
        compact.replace("\"env\"", "\"results\""),
        NET.text() + &compact,
        NET.text() + &pretty,
        format!("$ cat out.json\n{pretty}"),
    ];
    logs.extend((0..=compact.len()).map(|end| compact[..end].to_owned()));
    for log in logs {
        let report = format!("{:?}", judge(log.as_bytes(), &net()));
        assert!(!report.contains("hunter2"), "{report}");
    }
}

proptest! {
    /// Pieces of good logs, of failures and of extreme numbers, cut and joined anywhere.
    #[test]
    fn no_mixture_of_logs_panics(pieces in prop::collection::vec((any::<prop::sample::Index>(), 0..400_usize), 1..30)) {
        let extremes = "é:1:2 [0] NCCL WARN NET/IB : Using [é]={[4294967295] é/é}\n# Rank 4294967295 on é device 4294967295 [é] é\n\
            é:1:2 [4294967295] NCCL INFO comm é rank 4294967295 nRanks 0 nNodes 0 MNNVL 1\n\
            18446744073709551615 18446744073709551615 double none 0 0 0 1e308 1e308 0 -1 1e-320 0\né: Test timeout é\n";
        let source = NET.text() + extremes + &NVLS.text();
        let source = source.as_bytes();
        let mut log = Vec::new();
        for (start, length) in pieces {
            log.extend(source[start.index(source.len())..].iter().take(length));
        }
        for limits in [Criteria::default(), limits(Some(Wanted::Net), None), net(), nvls()] {
            let report = judge(&log[..], &limits);
            prop_assert!(report.runs.iter().all(|run| run.status <= report.status));
            prop_assert!(!report.status.passed() || report.runs.iter().all(|run| run.complete && run.rows > 0));
        }
    }
}
