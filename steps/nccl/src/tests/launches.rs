use super::*;
use crate::Launch;
use crate::judge::judge_against;

fn launch() -> Launch {
    Launch {
        nodes: vec!["node-x".to_owned(), "node-y".to_owned()],
        ranks: 8,
        hosts: 2,
        hostnames: [("n1.job".to_owned(), "node-y".to_owned())].into(),
        nvlink_domains: Some(1),
        exit_code: Some(0),
        ..Launch::default()
    }
}

fn against(log: &str, limits: &Criteria, launch: &Launch) -> Run {
    judge_against(log.as_bytes(), limits, Some(launch))
        .runs
        .remove(0)
}

#[test]
fn a_log_must_be_the_whole_output_of_what_was_launched() {
    let log = NET.text();
    for (log, launch, want) in [
        (&log, launch(), "pass"),
        (
            &log,
            Launch {
                ranks: 12,
                hosts: 3,
                ..launch()
            },
            "fail fewer_ranks",
        ),
        (
            &log,
            Launch {
                hosts: 4,
                ..launch()
            },
            "fail fewer_hosts",
        ),
        (
            &log,
            Launch {
                ranks: 4,
                ..launch()
            },
            "error log_mismatch",
        ),
        (
            &log,
            Launch {
                collective: Collective::AllGather,
                ..launch()
            },
            "error log_mismatch",
        ),
        (
            &log,
            Launch {
                exit_code: Some(139),
                ..launch()
            },
            "error launcher_error",
        ),
        (
            &log,
            Launch {
                exit_code: None,
                ..launch()
            },
            "error launcher_error",
        ),
        (
            &log,
            Launch {
                algorithm: Some("Ring".to_owned()),
                ..launch()
            },
            "unsupported setting_unproven",
        ),
        (&NET.without("minBytes"), launch(), "error incomplete"),
        (
            &NET.without("MNNVL"),
            launch(),
            "unsupported transport_unknown",
        ),
        (
            &log.replace("found 4", "found 3"),
            launch(),
            "unsupported missing_nics",
        ),
        (
            &log.replacen("found 4", "found 3", 1),
            launch(),
            "fail missing_nics",
        ),
        (
            &log.replacen("found 4", "found 5", 1),
            launch(),
            "warn missing_nics",
        ),
        (
            &log.replace("found 4", "found 3")
                .replace("Connected all rings", "NCCL_IB_HCA set to ^mlx5_3"),
            launch(),
            "warn missing_nics",
        ),
    ] {
        assert_eq!(
            verdict_of(&against(log, &net(), &launch)),
            want,
            "{launch:?}"
        );
    }
}

#[test]
fn a_launch_cut_at_any_byte_or_begun_at_any_line_never_passes() {
    for (log, limits) in [(NET.text(), net()), (NVLS.text(), nvls())] {
        let passes = |log: &str| {
            judge_against(log.as_bytes(), &limits, Some(&launch()))
                .status
                .passed()
        };
        assert!(passes(&log));
        for end in 0..=log.find("100.5").unwrap() {
            assert!(!passes(&log[..end]), "cut at {end}");
        }
        for (start, _) in log.match_indices('\n') {
            assert!(!passes(&log[start..]), "begun at {start}");
        }
    }
}

#[test]
fn unknown_hardware_is_never_a_plain_pass() {
    let with = |min_busbw, expected_busbw| Criteria {
        min_busbw,
        expected_busbw,
        ..Criteria::default()
    };
    for (limits, want) in [
        (with(None, None), "unsupported unknown_hardware"),
        (with(Some(0.0), None), "unsupported unknown_hardware"),
        (with(Some(40.0), None), "warn unknown_hardware"),
        (with(None, Some(320.0)), "pass"),
        (
            Criteria {
                tolerance: Some(0.1),
                ..with(Some(40.0), None)
            },
            "unsupported unknown_hardware",
        ),
    ] {
        assert_eq!(verdict_of(&against(&NET.text(), &limits, &launch())), want);
    }
}

#[test]
fn a_low_floor_does_not_excuse_unknown_hardware_that_is_slower_than_its_like() {
    let types = ["p5.48xlarge", "nvl72-gb200-ib", GB200]
        .map(|name| limits(None, Some(name)).hardware.unwrap());
    let limits = Criteria {
        min_busbw: Some(40.0),
        known_types: types.into(),
        ..Criteria::default()
    };
    for (peak, status, says) in [
        (328.0, Status::Warn, "101%"),
        (41.0, Status::Unsupported, "12%"),
    ] {
        let run = against(&Log { peak, ..NET }.text(), &limits, &launch());
        let want = format!("is {says} of what the similar `{GB200}` should reach");
        assert!(
            run.status == status && run.findings[0].summary.ends_with(&want),
            "{run:#?}"
        );
    }
    // No known type has these GPUs on TCPXO, so those on other networks are the measure.
    let elsewhere = Log {
        via: "[send] via NET/FasTrak/0/GDRDMA",
        peak: 41.0,
        ..NET
    };
    assert_eq!(
        verdict_of(&against(&elsewhere.text(), &limits, &launch())),
        "unsupported unknown_hardware"
    );
}

#[test]
fn a_host_is_blamed_by_its_nodes_name_where_that_is_known() {
    let on_tcp = |count| {
        let log = NET.text().replacen("Libfabric/0/GDRDMA", "Socket/0", count);
        against(&log, &net(), &launch()).findings.remove(0)
    };
    assert_eq!(on_tcp(1).hosts, ["n0"]);
    let both = on_tcp(2);
    assert!(
        both.summary.ends_with("as seen from n0, node-y"),
        "{both:?}"
    );
    assert!(both.hosts.is_empty() && both.lies_in_setup, "{both:?}");
}
