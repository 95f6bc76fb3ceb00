use super::*;

#[test]
fn a_gb200_pair_passes_from_90_warns_from_80_and_fails_above_its_ceiling() {
    for (peak, want) in [
        (837.0, "fail above_ceiling"),
        (367.51, "fail above_ceiling"),
        (367.5, "pass"),
        (289.8, "pass"),
        (289.79, "warn below_expected"),
        (257.6, "warn below_expected"),
        (257.59, "fail below_expected"),
        (131.0, "fail below_expected"),
    ] {
        assert_eq!(verdict(&Log { peak, ..NET }.text(), &net()), want, "{peak}");
    }
}

#[test]
fn nvlink_speed_is_never_a_net_pass() {
    let log = Log { peak: 837.0, ..NET };
    let generous = Criteria {
        expected_busbw: Some(837.0),
        min_busbw: Some(40.0),
        ..net()
    };
    assert_eq!(verdict(&log.text(), &generous), "fail above_ceiling");
    assert_eq!(
        verdict(&log.text(), &limits(Some(Wanted::Net), None)),
        "fail above_ceiling"
    );
    assert_eq!(
        verdict(&log.without("NCCL INFO"), &net()),
        "fail above_ceiling"
    );
}

#[test]
fn the_users_figures_add_to_the_derived_one_or_replace_it() {
    let with = |min_busbw, expected_busbw, tolerance| Criteria {
        min_busbw,
        expected_busbw,
        tolerance,
        ..net()
    };
    for (peak, limits, want) in [
        (328.0, with(Some(330.0), None, None), "fail below_minimum"),
        (131.0, with(Some(40.0), None, None), "fail below_expected"),
        (131.0, with(None, Some(140.0), None), "pass"),
        (
            131.0,
            with(None, Some(140.0), Some(0.05)),
            "fail below_expected",
        ),
        (
            150.0,
            with(None, Some(140.0), Some(0.05)),
            "fail above_expected",
        ),
    ] {
        assert_eq!(
            verdict(&Log { peak, ..NET }.text(), &limits),
            want,
            "{peak}"
        );
    }
}

#[test]
fn sharp_and_several_domains_raise_the_ceiling() {
    let hardware = limits(None, Some("nvl72-gb200-ib"));
    let four = Log {
        hosts: 4,
        start: IB,
        via: "[send] via NET/IB/0/GDRDMA",
        peak: 340.0,
        ..NET
    };
    assert_eq!(verdict(&four.text(), &hardware), "fail above_ceiling");
    let sharp = four.text().replace(
        "Connected all rings",
        "CollNet 00/0 : 0 [send] via COLLNET/SHARP/0/GDRDMA",
    );
    assert_eq!(verdict(&sharp, &hardware), "pass");
    let racks = Log {
        hosts: 36,
        domains: Some(2),
        peak: 820.36,
        ..four
    };
    assert_eq!(verdict(&racks.text(), &hardware), "pass");
}

#[test]
fn the_expected_figure_follows_the_collective_and_the_algorithm() {
    let ring = Log { peak: 187.0, ..NET }.text();
    assert_eq!(verdict(&ring, &net()), "fail below_expected");
    assert_eq!(
        verdict(
            &ring.replace(
                "Using network Libfabric",
                "NCCL_ALGO set by environment to Ring"
            ),
            &net()
        ),
        "pass"
    );
    for (collective, peak) in [
        (Collective::AllGather, 187.0),
        (Collective::ReduceScatter, 187.0),
        (Collective::Alltoall, 76.0),
    ] {
        let healthy = run(
            &Log {
                collective,
                peak,
                ..NET
            }
            .text(),
            &net(),
        );
        assert_eq!(
            (healthy.collective, healthy.status),
            (Some(collective), Status::Pass)
        );
        assert_eq!(
            verdict(
                &Log {
                    collective,
                    peak: 0.7 * peak,
                    ..NET
                }
                .text(),
                &net()
            ),
            "fail below_expected"
        );
    }
}

#[test]
fn small_messages_are_said_to_be_small_and_blame_no_hardware() {
    let small = |peak| {
        Log {
            last_size: 27,
            peak,
            ..NET
        }
        .text()
    };
    assert_eq!(
        verdict(&small(150.0), &net()),
        "unsupported messages_too_small"
    );
    assert_eq!(verdict(&small(320.0), &net()), "warn messages_too_small");
    assert_eq!(
        verdict(&small(150.0), &Criteria::default()),
        "warn messages_too_small"
    );
}

#[test]
fn a_peak_hides_no_collapse_at_large_sizes() {
    let slow = Log { peak: 60.0, ..NET };
    let collapse = |from: u32| {
        (from..=34).fold(NET.text(), |log, power| {
            log.replace(&NET.row(power), &slow.row(power))
        })
    };
    assert_eq!(verdict(&collapse(30), &net()), "fail below_expected");
    assert_eq!(verdict(&collapse(34), &net()), "warn unsteady");
    let dip = NET.text().replace(&NET.row(32), &slow.row(32));
    assert_eq!(verdict(&dip, &net()), "warn unsteady");
    let (fast, low) = (NET.row(32), slow.row(32));
    let second = |row: &str| row.rfind("1234.5").unwrap();
    let blip = [&low[..second(&low)], &fast[second(&fast)..]].concat();
    assert_eq!(verdict(&NET.text().replace(&fast, &blip), &net()), "pass");
    let one_half = NET.text().replacen("187.43  328.00", "34.29  60.00", 1);
    assert_eq!(verdict(&one_half, &net()), "warn unsteady");
}

#[test]
fn hardware_that_does_not_fit_the_log_is_no_plain_pass() {
    for (log, hardware, want) in [
        (
            Log { gpus: 8, ..NET },
            GB200,
            "unsupported hardware_mismatch",
        ),
        (NVLS, "p6-b200.48xlarge", "unsupported hardware_mismatch"),
        (
            Log {
                gpu: "NVIDIA B200",
                ..NET
            },
            GB200,
            "warn hardware_mismatch",
        ),
        (
            Log {
                gpus: 1,
                peak: 47.0,
                ..NET
            },
            GB200,
            "warn partial_node",
        ),
    ] {
        assert_eq!(verdict(&log.text(), &limits(None, Some(hardware))), want);
    }
    let either_way = NVLS.without("NCCL INFO");
    assert_eq!(
        verdict(&either_way, &limits(None, Some(GB200))),
        "unsupported shape_unknown"
    );
}

#[test]
fn healthy_parts_of_nodes_are_not_called_slow() {
    let mi300x = limits(None, Some("Standard_ND96isr_MI300X_v5"));
    let amd = "AMD Instinct MI300X";
    for (hosts, gpus, gpu, limits, peak) in [
        (1, 4, H100.gpu, &h100(), 368.0),
        (1, 6, H100.gpu, &h100(), 365.0),
        (2, 4, H100.gpu, &h100(), 196.0),
        (1, 2, amd, &mi300x, 46.0),
        (1, 4, amd, &mi300x, 140.0),
    ] {
        let reasons = |peak| {
            let log = Log {
                hosts,
                gpus,
                gpu,
                peak,
                ..H100
            }
            .without("NCCL INFO");
            let findings = run(&log, limits).findings;
            findings
                .iter()
                .map(|concern| concern.reason)
                .collect::<Vec<_>>()
        };
        assert_eq!(reasons(peak), ["partial_node"], "{hosts} x {gpus}");
        assert_eq!(reasons(0.65 * peak), ["below_expected", "partial_node"]);
    }
}

#[test]
fn a_collective_that_nccl_holds_back_blames_no_link() {
    let open = "unsupported collective_inconclusive";
    for (collective, hosts, peak, want) in [
        (Collective::Sendrecv, 10, 43.0, "pass"),
        (Collective::Sendrecv, 10, 24.9, open),
        (Collective::Sendrecv, 10, 15.2, open),
        (Collective::Sendrecv, 10, 3.0, "fail below_expected"),
        (Collective::Sendrecv, 2, 24.9, "fail below_expected"),
        (Collective::Gather, 4, 55.0, open),
        (Collective::Gather, 4, 20.0, "fail below_expected"),
        (Collective::Hypercube, 2, 70.0, open),
    ] {
        let log = Log {
            collective,
            hosts,
            peak,
            ..H100
        }
        .named();
        assert_eq!(verdict(&log, &h100()), want, "{collective} at {peak}");
        let own_figure = Criteria {
            expected_busbw: Some(2.0 * peak),
            ..h100()
        };
        assert_eq!(verdict(&log, &own_figure), "fail below_expected");
    }
}

#[test]
fn an_unchecked_all_to_all_is_not_failed_as_an_all_gather() {
    let log = |peak| Log {
        collective: Collective::Alltoall,
        peak,
        ..H100
    };
    let unchecked = |peak| log(peak).text().replace("  0  1234", "  N/A  1234");
    assert_eq!(
        verdict(&unchecked(85.0), &h100()),
        "unsupported shape_unknown"
    );
    assert_eq!(verdict(&unchecked(30.0), &h100()), "fail below_expected");
}

#[test]
fn the_speed_of_tcp_fails_whatever_the_log_leaves_open() {
    let rack = limits(None, Some("nvl72-gb200-ib"));
    for (hosts, last_size, peak, want) in [
        (2, 34, 3.7, "fail below_expected"),
        (18, 34, 120.0, "fail below_expected"),
        (18, 34, 180.0, "unsupported shape_unknown"),
        (2, 27, 3.7, "fail below_expected"),
        (2, 27, 100.0, "unsupported shape_unknown"),
        (2, 21, 3.7, "unsupported shape_unknown"),
    ] {
        let log = Log {
            hosts,
            peak,
            last_size,
            ..NET
        }
        .without("NCCL INFO");
        assert_eq!(verdict(&log, &rack), want, "{hosts} hosts at {peak}");
    }
    let small = Log {
        last_size: 27,
        peak: 2.0,
        ..H100
    };
    let run = run(&small.without("NCCL INFO"), &h100());
    assert_eq!(verdict_of(&run), "fail below_expected");
    assert!(run.findings[0].fix.contains("TCP"), "{run:#?}");
}

#[test]
fn a_slow_run_that_used_no_nic_is_not_sent_to_one() {
    let fix = run(
        &Log {
            peak: 400.0,
            ..NVLS
        }
        .text(),
        &nvls(),
    )
    .findings[0]
        .fix;
    assert!(fix.contains("GPU's links") && !fix.contains("NIC"), "{fix}");
}
