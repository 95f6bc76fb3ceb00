//! Runs that wrote to one log at the same time.

use super::*;

/// `log` on other hosts.
fn elsewhere(log: &str) -> String {
    log.replace("n0", "n2").replace("n1", "n3")
}

fn labelled(label: &str, log: &str) -> String {
    let mut text = String::new();
    for (second, line) in log.lines().enumerate() {
        writeln!(text, "{label}2026-01-02T03:04:{:02}Z {line}", second % 60).unwrap();
    }
    text
}

/// The lines of `logs`, as many from each in turn as `turns` say.
fn interleave(logs: &[String], turns: &[usize]) -> String {
    let mut lines: Vec<_> = logs
        .iter()
        .map(|log| log.split_inclusive('\n').peekable())
        .collect();
    let (mut text, mut turns) = (String::new(), turns.iter().cycle());
    while lines.iter_mut().any(|log| log.peek().is_some()) {
        for (log, count) in lines.iter_mut().zip(&mut turns) {
            text.extend(log.take(*count));
        }
    }
    text
}

fn verdicts(log: &str, limits: &Criteria) -> Vec<String> {
    let runs = judge(log.as_bytes(), limits).runs;
    runs.iter().map(verdict_of).collect()
}

fn hung(log: &str) -> String {
    log[..log.find("  1073741824  ").unwrap()].to_owned()
}

/// Many ways of taking turns, from line by line to in large blocks.
fn turns() -> Vec<[usize; 4]> {
    let lengths = [1, 2, 3, 7, 12, 25];
    let pairs = lengths.into_iter().flat_map(|a| lengths.map(|b| (a, b)));
    pairs
        .flat_map(|(a, b)| [[a, b, a, b], [a, b, b, a], [a, 1, b, 5]])
        .collect()
}

#[test]
fn labelled_runs_are_judged_as_if_each_had_its_own_log() {
    let limits = net();
    for turns in turns() {
        let gather = Log {
            collective: Collective::AllGather,
            peak: 120.0,
            ..NET
        };
        let logs = [
            labelled("[pod/a/node] ", &NET.named()),
            labelled("[pod/b/node] ", &hung(&NET.named())),
            labelled("[pod/c/node] ", &gather.named()),
        ];
        assert_eq!(
            verdicts(&interleave(&logs, &turns), &limits),
            ["pass", "error incomplete", "fail below_expected"]
        );
    }
}

#[test]
fn runs_without_labels_have_hung_only_if_a_footer_is_missing() {
    for turns in turns() {
        let hung_runs = |other: String| {
            let log = interleave(&[NET.named(), elsewhere(&other)], &turns);
            let report = judge(log.as_bytes(), &Criteria::default());
            (
                report.runs.iter().filter(|run| !run.complete).count(),
                report.status,
            )
        };
        assert_eq!(hung_runs(NET.named()), (0, Status::Pass), "{turns:?}");
        assert_eq!(
            hung_runs(hung(&NET.named())),
            (1, Status::Error),
            "{turns:?}"
        );
    }
}

#[test]
fn a_slow_run_without_labels_does_not_pass_among_fast_ones() {
    let gb200 = limits(None, Some(GB200));
    for turns in turns() {
        let slow = Log { peak: 200.0, ..NET }.named();
        let log = interleave(&[NET.named(), elsewhere(&slow), NET.named()], &turns);
        assert!(!judge(log.as_bytes(), &gb200).status.passed(), "{turns:?}");
    }
}

#[test]
fn a_run_that_starts_late_takes_no_footer_of_an_earlier_one() {
    let (early, late, limits) = (NET.named(), elsewhere(&NET.named()), Criteria::default());
    let [early, late] = [&early, &late].map(|log| log.split_inclusive('\n').collect::<Vec<_>>());
    for lead in 1..early.len() {
        for overlap in (1 + lead % 3..late.len()).step_by(3) {
            let log = [
                &early[..lead],
                &late[..overlap],
                &early[lead..],
                &late[overlap..],
            ];
            let report = judge(log.concat().concat().as_bytes(), &limits);
            let complete: Vec<_> = report.runs.iter().map(|run| run.complete).collect();
            assert_eq!(
                (complete, report.status),
                (vec![true; 2], Status::Pass),
                "{lead} {overlap}"
            );
        }
    }
}

#[test]
fn each_job_keeps_the_lines_of_its_own_hosts() {
    let on_tcp = NET.text().replace("Libfabric/0/GDRDMA", "Socket/0");
    let log = interleave(&[NET.text(), elsewhere(&on_tcp)], &[1]);
    assert_eq!(verdicts(&log, &net()), ["pass", "fail socket_fallback"]);
}

#[test]
fn different_tests_whose_rows_were_swapped_are_not_called_slow() {
    let gather = Log {
        collective: Collective::AllGather,
        peak: 187.0,
        ..NET
    };
    let (first, second) = (NET.named(), elsewhere(&gather.named()));
    let [(head, table), (other_head, other_table)] =
        [&first, &second].map(|log| log.split_at(log.find("#  size").unwrap()));
    assert_eq!(
        verdicts(&[head, other_head, table, other_table].concat(), &net()),
        ["unsupported interleaved"; 2]
    );
}

#[test]
fn a_run_that_hung_is_found_before_any_number_of_good_ones() {
    let alone = Log {
        hosts: 1,
        peak: 680.0,
        ..NET
    }
    .without("NCCL INFO");
    for (log, cut_at) in [
        (NET.text(), "#  Rank  0"),
        (NET.text(), "#  size"),
        (NET.text(), "  1073741824  "),
        (alone, "# Out of"),
    ] {
        let all = log[..log.find(cut_at).unwrap()].to_owned() + &elsewhere(&log).repeat(3);
        assert_eq!(
            verdicts(&all, &Criteria::default()),
            ["error incomplete", "pass", "pass", "pass"]
        );
    }
}

#[test]
fn a_run_that_hung_takes_no_ranks_of_a_later_one_on_its_host() {
    let small = NET.text();
    let log = small[..small.find("#  size").unwrap()].to_owned() + &H100.text();
    assert_eq!(verdicts(&log, &h100()), ["error incomplete", "pass"]);
}

#[test]
fn hosts_that_ran_alone_lack_mpi_only_if_they_were_ranks_of_one_job() {
    let alone = Log {
        hosts: 1,
        peak: 680.0,
        ..NET
    }
    .without("NCCL INFO");
    for (labels, second) in [
        (["n0: ", "n2: "], "pass"),
        (["[pod/a/node] ", "[pod/b/node] "], "pass"),
        (["0: ", "1: "], "fail without_mpi"),
        (["[1,0]<stdout>:", "[1,1]<stdout>:"], "fail without_mpi"),
        (["", ""], "fail without_mpi"),
    ] {
        let logs = [
            labelled(labels[0], &alone),
            labelled(labels[1], &elsewhere(&alone)),
        ];
        assert_eq!(
            verdicts(&interleave(&logs, &[1]), &Criteria::default()),
            ["pass", second]
        );
    }
}

#[test]
fn line_numbers_are_not_taken_for_labels() {
    let mut log = String::new();
    for (number, line) in NET.named().repeat(3).lines().enumerate() {
        writeln!(log, "{number}: {line}").unwrap();
    }
    assert_eq!(verdicts(&log, &net()), ["pass"; 3]);
}
