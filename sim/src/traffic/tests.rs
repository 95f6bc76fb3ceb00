//! Results that can be worked out by hand.

use std::io::Write;

use super::*;
use crate::testing::{assert_near, collective, fabric, run};
use crate::{Method, Report, Simulation};

fn stream(pattern: Pattern, load: f64) -> Traffic {
    Traffic {
        pattern,
        load: Some(load),
        ..Traffic::default()
    }
}

fn with_matrix<T>(text: &str, work: impl FnOnce(&Traffic) -> T) -> T {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    work(&Traffic {
        pattern: Pattern::Matrix,
        matrix: Some(file.path().into()),
        ..Traffic::default()
    })
}

fn run_matrix(settings: &str, text: &str) -> Report {
    with_matrix(text, |traffic| run(settings, traffic))
}

fn busbw(settings: &str, traffic: &Traffic) -> f64 {
    run(settings, traffic).collective.unwrap().busbw
}

#[test]
fn zero_load_latency_has_the_closed_form() {
    for (settings, bytes, bandwidth, delay, hops) in [
        ("", 512, 12.5, 90.0, 5.0),
        ("", 100, 12.5, 90.0, 5.0),
        ("num_levels=2 switch_count=8", 512, 12.5, 90.0, 3.0),
        (
            "switch_count=4 router_delay=0 link_bandwidth=50",
            300,
            50.0,
            0.0,
            3.0,
        ),
        ("switch_count=1 num_levels=2", 512, 12.5, 90.0, 1.0),
    ] {
        let traffic = Traffic {
            payload: Some(bytes),
            messages: Some(200),
            ..stream(Pattern::Bisection, 1e-5)
        };
        let report = run(settings, &traffic);
        let wire = bytes as f64 / bandwidth;
        let want = 1.5175 + wire + hops * (0.7625 + wire + delay);
        assert_eq!(report.mean_hops, Some(hops));
        assert_near(report.mean_latency_ns.unwrap(), want, 0.05 / want);
        // Two local delays and the NIC's serial cost come before the latency clock starts.
        assert_near(
            report.mean_message_latency_ns.unwrap(),
            want + 11.51,
            0.1 / want,
        );
    }
}

#[test]
fn a_short_last_chunk_is_short_on_every_link() {
    // It follows the full chunk on each link, and so arrives its own 188 bytes later.
    let report = run_matrix("packet_size=1024 routing=dmodk", "0 47 700");
    assert_near(report.max_latency_ns.unwrap(), 701.09 + 188.0 / 12.5, 0.003);
    assert_eq!((report.packets, report.chunks), (1, 2));
}

#[test]
fn overload_shows_in_message_latency_and_delivered_load() {
    let report = run("routing=dmodk", &stream(Pattern::Bisection, 1.5));
    assert_near(report.offered_load, 1.5, 0.01);
    assert_near(report.delivered_load, 0.97, 0.015);
    assert_near(report.mean_latency_ns.unwrap(), 701.09, 0.001);
    assert!(report.mean_message_latency_ns.unwrap() > 15_000.0);
}

#[test]
fn an_incast_fills_the_receivers_link() {
    let report = run(
        "",
        &Traffic {
            receiver: Some(5),
            ..stream(Pattern::Incast, 0.2)
        },
    );
    let link = &report.busiest_links[0];
    assert_eq!(
        (link.from.as_str(), link.port, link.to.as_str()),
        ("S_0_1", 2, "H_5")
    );
    assert_near(link.utilization, 1.0, 0.01);
    assert_near(report.throughput, 12.5, 0.01);
}

#[test]
fn a_permutation_gives_each_terminal_one_sender() {
    let report = run(
        "",
        &Traffic {
            messages: Some(10),
            ..stream(Pattern::Permutation, 0.5)
        },
    );
    assert_eq!(report.packets, 480);
    let Workload::Stream(stream) = stream(Pattern::Permutation, 0.5)
        .workload(&fabric(""), 1, &mut Vec::new())
        .unwrap()
    else {
        panic!()
    };
    let mut partners: Vec<_> = (0..48)
        .map(|server| stream.destination(server, &mut fastrand::Rng::with_seed(0)))
        .collect();
    partners.sort_unstable();
    assert!(partners.into_iter().eq(0..48));
}

#[test]
fn tapering_failures_and_slow_links_cap_the_throughput() {
    for (settings, share) in [
        ("tapering=3", 1.0 / 3.0),
        ("failed=S_1_8", 0.75),
        ("slowed=S_1_8=0.5,S_1_9=0.1", 0.65),
    ] {
        let report = run(
            &format!("num_levels=2 switch_count=8 {settings}"),
            &stream(Pattern::Bisection, 0.95),
        );
        assert_near(report.delivered_load, share, 0.02);
    }
}

#[test]
fn traffic_to_a_failed_leaf_is_reported_and_a_second_rail_saves_it() {
    let traffic = Traffic {
        messages: Some(5),
        ..stream(Pattern::Bisection, 0.1)
    };
    let cut = run("failed=S_0_0", &traffic);
    assert_eq!((cut.messages, cut.unroutable_messages), (200, 40));
    assert_eq!(cut.failure().unwrap().0, "unreachable");
    let saved = run("num_rails=2 failed=S_0_0@0", &traffic);
    assert_eq!((saved.messages, saved.failure()), (240, None));
}

#[test]
fn schedulers_decide_how_long_a_small_message_waits_behind_a_large_one() {
    let mean = |scheduler: &str, priority| {
        let report = run_matrix(
            &format!("modelnet_scheduler={scheduler}"),
            &format!("0 47 512000 0 {priority}\n0 46 512 100 0"),
        );
        (
            report.packets,
            report.mean_message_latency_ns.unwrap() / report.max_message_latency_ns.unwrap(),
        )
    };
    // If the small one gets ahead, the mean of the two is half the large one's latency.
    for (scheduler, priority, packets, share) in [
        ("fcfs", 0, 1001, 1.0),
        ("round-robin", 0, 1001, 0.5),
        ("priority", 1, 1001, 0.5),
        ("priority", 0, 1001, 1.0),
        ("fcfs-full", 0, 2, 1.0),
    ] {
        let found = mean(scheduler, priority);
        assert_eq!(found.0, packets, "{scheduler}");
        assert_near(found.1, share, 0.03);
    }
}

#[test]
fn rail_selection_spreads_only_messages_above_the_limit() {
    for (choice, rails_used) in [
        ("rail_select=adaptive", 2),
        ("rail_select=random", 2),
        ("rail_select=adaptive rail_select_limit=1000000", 1),
    ] {
        let report = run_matrix(
            &format!("num_rails=2 cn_bandwidth=50 {choice}"),
            "0 47 1000000",
        );
        assert_near(report.throughput, 12.5 * f64::from(rails_used), 0.06);
    }
}

#[test]
fn a_matrix_may_be_a_list_or_a_square() {
    let two_by_two = "num_levels=2 switch_radix=2 switch_count=2";
    for text in [
        "0 1 1024\n1,0,512",
        "\u{feff}Bytes;DST;src\r\n\"1024\";1;0\r\n\r\n512.0;0;1;; # back\r\n",
        "7 1024\n512 0",
    ] {
        let report = run_matrix(two_by_two, text);
        assert_eq!((report.messages, report.packets), (2, 3), "{text}");
    }
    for (text, want) in [
        (
            "0 1 5\n0 2 5",
            ":2: `destination` must be a whole number from 0 to 1, not `2`",
        ),
        ("0;1;5;1,500", ":1: `start_ns` must be a number"),
        ("source,target,bytes\n0,1,5", ":1: the header must name"),
        ("0 1 5 0 3", ":1: a `priority` needs"),
        ("0 0 5", "holds no message"),
    ] {
        let error = with_matrix(text, |traffic| {
            Simulation::new(&fabric(two_by_two), traffic, Method::default()).unwrap_err()
        });
        assert!(error.message.contains(want), "{error}");
    }
}

#[test]
fn a_matrix_that_a_spreadsheet_saved_reads_as_a_clean_one() {
    let want = run_matrix("", "0,15,1050000\n1,14,2048\n");
    for text in [
        "Bytes from rank to rank,,\r\n,,\r\nSource,Destination,Bytes\r\n0,15,1.05E+06\r\n1,14,2048\r\n,,\r\n",
        "Traffic of 3 May\n0,15,1050000\n1,14,2048",
        "sep=;\nsource;destination;bytes\n0;15;1,05E+06\n1;14;2048",
        "source;destination;bytes;start_ns\n0;15;1050000;0,00001\n1;14;2048;0",
        "sep=|\nsource|destination|bytes\n0|15|1050000\n1|14|2048",
        "source,note,destination,bytes\n0,\"out, first\",15,\"1,050,000\"\n1,flow #2; last,14,2048",
        "job,source,destination,bytes\n#7,0,15,1050000\n# a comment\n#8,1,14,2048",
        "#,source,destination,bytes\n1,0,15,1050000\n2,1,14,2048",
        ",source,destination,bytes,Start (ns)\n0,0.0,15.0,1050000.0,0\n1,1.0,14.0,2048.0,0",
    ] {
        assert_eq!(run_matrix("", text), want, "{text}");
    }
    assert_eq!(
        run_matrix("", "Bytes,,\n,0,1\n0,0,1024\n1,512,0"),
        run_matrix("", "0,1,1024\n1,0,512")
    );
}

#[test]
fn no_row_of_a_matrix_is_dropped_or_misread_in_silence() {
    for (text, want) in [
        (
            "source,destination,bytes\n#N/A,15,9\n1,14,9",
            ":2: `source`",
        ),
        ("#REF!,15,9\n1,14,9", ":1: `source`"),
        ("#N/A\n1,14,9", ":1: `source`"),
        ("O,15,9\n1,14,9", ":1: `source`"),
        ("0,15,9,#VALUE!", ":1: `start_ns`"),
        ("size,sender,receiver\n9,1,14", ":1: the header must name"),
        (
            "source,destination,bytes,start_us\n0,15,9,1",
            "did you mean `start_ns`",
        ),
        (
            "source,destination,bytes\n0,15,1,048,576",
            ":2: expected at most 3",
        ),
        ("source,destination,bytes\n0,15,9\nTotal,,9", ":3: `source`"),
    ] {
        let error = with_matrix(text, |traffic| {
            Simulation::new(&fabric(""), traffic, Method::default()).unwrap_err()
        });
        assert!(error.message.contains(want), "{text}: {error}");
    }
}

#[test]
fn synthetic_traffic_uses_every_rail() {
    let traffic = Traffic {
        end_ns: Some(20_000.0),
        ..stream(Pattern::Uniform, 0.6)
    };
    for settings in [
        "num_rails=8",
        "num_rails=3 nw-lp=4",
        "num_rails=8 num_injection_queues=8",
        "num_rails=8 rail_select=adaptive",
        "num_rails=8 ft_type=2",
    ] {
        let report = run(&format!("switch_count=4 {settings}"), &traffic);
        assert_near(report.delivered_load, 0.6, 0.05);
    }
    let rails = |report: Report| {
        let links = report
            .busiest_links
            .iter()
            .filter(|link| link.from == "H_0");
        links.count()
    };
    assert_eq!(rails(run_matrix("num_rails=2", "0 1 512\n0 1 512")), 2);

    // With its servers and queues both given, a config of CODES behaves as it does there.
    let as_in_codes = "num_rails=2 nw-lp=4 num_injection_queues=2";
    assert!(run(as_in_codes, &traffic).delivered_load < 0.5);
    assert!(
        fabric(as_in_codes).config.notes()[0]
            .message
            .contains("over 1 of its 2 rails")
    );
}

const LARGE_PACKETS: &str = "packet_size=4096 chunk_size=4096";

#[test]
fn large_collectives_run_near_the_rate_of_their_links() {
    for (pattern, least) in [
        (Pattern::RingAllreduce, 0.97),
        (Pattern::Allgather, 0.97),
        (Pattern::Alltoall, 0.95),
        (Pattern::TreeAllreduce, 0.55),
    ] {
        let share = busbw(LARGE_PACKETS, &collective(pattern, 12 << 20)) / 12.5;
        assert!((least..1.0).contains(&share), "{pattern:?}: {share}");
    }
    for rails in ["num_rails=2", "num_rails=2 ft_type=2"] {
        assert_near(
            busbw(
                &format!("{LARGE_PACKETS} {rails}"),
                &collective(Pattern::RingAllreduce, 12 << 20),
            ),
            25.0,
            0.03,
        );
    }
}

#[test]
fn a_tree_beats_a_ring_on_small_buffers() {
    assert!(
        busbw("", &collective(Pattern::TreeAllreduce, 1024))
            > 2.0 * busbw("", &collective(Pattern::RingAllreduce, 1024))
    );
}

#[test]
fn a_ring_spread_over_the_leaves_feels_the_tapering() {
    let tapered = format!("{LARGE_PACKETS} tapering=3 num_levels=2 switch_count=4");
    let ring = |placement: &str| Traffic {
        placement: Some(placement.into()),
        ..collective(Pattern::RingAllreduce, 12 << 20)
    };
    assert_near(busbw(&tapered, &ring("linear")), 12.5, 0.03);
    assert_near(busbw(&tapered, &ring("spread")), 12.5 / 3.0, 0.03);
}

#[test]
fn a_sample_of_a_ring_predicts_the_whole_even_past_a_slow_link() {
    for (fault, want) in [("", 12.5), ("slowed=H_17=0.5", 6.25)] {
        let (settings, ring) = (
            format!("{LARGE_PACKETS} {fault}"),
            collective(Pattern::RingAllreduce, 12 << 20),
        );
        let whole = busbw(&settings, &ring);
        assert_near(whole, want, 0.03);
        assert_near(
            busbw(
                &settings,
                &Traffic {
                    sample_steps: Some(8),
                    ..ring
                },
            ),
            whole,
            0.01,
        );
    }
}

#[test]
fn a_short_sample_never_beats_the_slowest_link() {
    for steps in 2..6 {
        let ring = Traffic {
            sample_steps: Some(steps),
            ..collective(Pattern::RingAllreduce, 3 << 30)
        };
        let predicted = busbw(&format!("{LARGE_PACKETS} slowed=S_0_3=0.5"), &ring);
        assert!(
            (4.0..=6.25).contains(&predicted),
            "{steps} steps: {predicted}"
        );
    }
}

#[test]
fn options_that_would_be_ignored_or_are_absurd_are_refused() {
    let uniform = Traffic::default;
    for (traffic, want) in [
        (
            Traffic {
                size: Some(8),
                ..uniform()
            },
            "`size` does not apply to `uniform` traffic",
        ),
        (
            Traffic {
                sample_steps: Some(8),
                ..collective(Pattern::Alltoall, 8)
            },
            "`sample_steps` does not apply to `alltoall` traffic",
        ),
        (
            Traffic {
                payload: Some(0),
                ..uniform()
            },
            "`payload` must be from 1",
        ),
        (
            Traffic {
                arrival_ns: Some(f64::NAN),
                ..uniform()
            },
            "`arrival_ns` must be from",
        ),
        (
            Traffic {
                arrival_ns: Some(5.0),
                load: Some(0.5),
                ..uniform()
            },
            "give `load` or `arrival_ns`",
        ),
        (
            Traffic {
                ranks: Some(49),
                ..collective(Pattern::Allgather, 8)
            },
            "`ranks` must be from 2 to 48, not 49",
        ),
    ] {
        let error = Simulation::new(&fabric(""), &traffic, Method::default()).unwrap_err();
        assert!(error.message.starts_with(want), "{error}");
    }
}
