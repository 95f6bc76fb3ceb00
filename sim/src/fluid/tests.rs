//! Fluid mode beside packet mode, and what is built on it.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Detail;
use crate::testing::{assert_near, collective, fabric, fabric_of, gpu_nodes, run_by, run_in};
use crate::{Cluster, Fabric, Job, Layout, Method, Mode, Pattern, Report, Simulation, Traffic};

/// 128 GPUs on 32 leaves, under three levels.
fn small_cluster(settings: &str) -> Fabric {
    fabric_of(&gpu_nodes(16), &format!("switch_radix=8 {settings}")).unwrap()
}

/// GPU nodes that each have all their NICs on one leaf.
fn flat_nodes(count: u32) -> Cluster {
    Cluster {
        layout: Some(Layout::Flat),
        ..gpu_nodes(count)
    }
}

fn busbw(report: &Report) -> f64 {
    report.collective.as_ref().unwrap().busbw
}

/// Fluid mode's, and then packet mode's.
fn busbw_in_both_modes(fabric: &Fabric, traffic: &Traffic) -> [f64; 2] {
    [Mode::Fluid, Mode::Packet].map(|mode| busbw(&run_in(mode, fabric, traffic)))
}

/// The bus bandwidth of the first job if only the loads count, as in a ranking of failures.
fn busbw_by_loads(fabric: &Fabric, traffic: &Traffic) -> f64 {
    let simulation = Simulation::new(fabric, traffic, Method::default()).unwrap();
    let (workload, go_on) = (&simulation.workload, |_| ControlFlow::Continue(()));
    let outcome = super::run(fabric, workload, f64::INFINITY, 0, Detail::Loads, &go_on).unwrap();
    let job = &workload.jobs()[0];
    job.bus_bytes() / job.time_ns(outcome.times_ns[0].unwrap())
}

#[test]
fn collectives_agree_with_packet_mode() {
    let mut misses = Vec::new();
    for (routing, limit) in [("adaptive", 0.05), ("dmodk", 0.15), ("ecmp", 0.15)] {
        for settings in ["", "tapering=3", "failed=S_0_1:5", "slowed=S_1_32=0.25"] {
            let fabric = small_cluster(&format!("routing={routing} {settings}"));
            // In a short run, the buffers that fill before a slow switch is avoided count for much.
            let size = if settings.contains("slowed") { 48 } else { 16 };
            for traffic in [
                collective(Pattern::Alltoall, size << 20),
                collective(Pattern::Allgather, 16 << 20),
            ] {
                let [flows, packets] = busbw_in_both_modes(&fabric, &traffic);
                let name = traffic.pattern.name();
                if (flows / packets - 1.0).abs() > limit {
                    misses.push(format!(
                        "{name} {routing} {settings}: {flows} against {packets}"
                    ));
                }
            }
        }
    }
    assert_eq!(misses, [""; 0]);
}

#[test]
fn queues_explain_what_loads_alone_do_not() {
    let beside_alltoall = Traffic {
        placement: Some("spread".into()),
        jobs: vec!["alltoall".parse().unwrap()],
        ..collective(Pattern::RingAllreduce, 16 << 20)
    };
    let faults = "failed=S_0_1:33 slowed=S_0_2:up=0.5 slowed=S_0_3:33=0.25";
    for (nodes, settings, traffic) in [
        // The flows that wait for a slow link hold up those behind them.
        (
            16,
            &*format!("routing=dmodk {faults}"),
            &collective(Pattern::Alltoall, 32 << 20),
        ),
        // A ring's pieces wait in the queues that its neighbour keeps full.
        (8, "switch_radix=32 tapering=3", &beside_alltoall),
        (
            8,
            "switch_radix=32 tapering=3 routing=ecmp",
            &beside_alltoall,
        ),
    ] {
        let fabric = fabric_of(&flat_nodes(nodes), settings).unwrap();
        let [flows, packets] =
            [Mode::Fluid, Mode::Packet].map(|mode| run_in(mode, &fabric, traffic));
        assert_near(busbw(&flows), busbw(&packets), 0.05);
        assert!(flows.leaves_out[0].contains("queues are followed"));
        assert!(busbw_by_loads(&fabric, traffic) > 1.1 * busbw(&packets));
    }
}

#[test]
fn scattered_rings_that_cross_slow_links_agree_with_packet_mode() {
    let ring = |placement: &str, mebibytes: u64, seed| Traffic {
        placement: Some(placement.into()),
        seed,
        ..collective(Pattern::Allgather, mebibytes << 20)
    };
    for (nodes, settings, traffic) in [
        // Two slow parts of one pod hold each other's credits.
        (
            32,
            "switch_radix=16 failed=S_0_1:9 slowed=S_0_2:up=0.5 slowed=S_0_3:9=0.25",
            ring("random", 128, 0),
        ),
        // Most pieces miss the slow link. If all waited for it, the ring would be 11% too slow.
        (
            40,
            "switch_radix=16 slowed=S_0_21:16=0.1 slowed=S_0_10:up=0.7",
            ring("spread", 40, 37),
        ),
        // Bursts reach a long queue while there are credits left, which makes it longer still.
        (
            24,
            "switch_radix=12 slowed=S_0_13:10=0.5 failed=S_0_17:10",
            ring("spread", 144, 25),
        ),
        // The run is long beside these windows, but latencies limit it, so the queues still count.
        (
            16,
            "switch_radix=8 vc_size=24576 slowed=S_0_3:6=0.1",
            Traffic {
                pattern: Pattern::RingAllreduce,
                ..ring("random", 64, 3)
            },
        ),
    ] {
        let fabric = fabric_of(&gpu_nodes(nodes), settings).unwrap();
        let [flows, packets] = busbw_in_both_modes(&fabric, &traffic);
        assert_near(flows, packets, 0.05);
    }
}

#[test]
fn a_nic_that_stands_in_for_a_dead_one_agrees_with_packet_mode() {
    let beside_alltoall = Traffic {
        placement: Some("spread".into()),
        jobs: vec!["alltoall,size=32M".parse().unwrap()],
        ..collective(Pattern::Allgather, 64 << 20)
    };
    for (settings, traffic) in [
        // The other NICs send to it faster than it receives, and that holds up what it sends.
        ("routing=ecmp", collective(Pattern::Alltoall, 16 << 20)),
        // The run is long beside these windows, but adaptive routing cannot go round a NIC.
        ("vc_size=32768", collective(Pattern::Alltoall, 32 << 20)),
        // The pieces of two rails wait for each other, in a ring with little time to spare.
        ("", collective(Pattern::RingAllreduce, 64 << 20)),
        // Each job has such a NIC, and the ring's pieces wait in the queues of both.
        ("failed=node8/mlx5_1", beside_alltoall),
    ] {
        let settings = format!("switch_radix=16 failed=node3/mlx5_2 {settings}");
        let fabric = fabric_of(&gpu_nodes(16), &settings).unwrap();
        let [flows, packets] =
            [Mode::Fluid, Mode::Packet].map(|mode| run_in(mode, &fabric, &traffic));
        assert_near(busbw(&flows), busbw(&packets), 0.04);
        assert!(flows.leaves_out[0].contains("queues are followed"));
        let by_loads = busbw_by_loads(&fabric, &traffic);
        assert!(by_loads > 1.05 * busbw(&packets), "{settings}");
    }
}

/// Asserts that fluid mode is within 5% of packet mode. A case has the nodes, the settings, the
/// collective, its MiB and its placement.
#[track_caller]
fn assert_modes_agree(layout: Layout, cases: &[(u32, &str, Pattern, u64, &str)]) {
    for &(nodes, settings, pattern, mebibytes, placement) in cases {
        let cluster = Cluster {
            layout: Some(layout),
            ..gpu_nodes(nodes)
        };
        let fabric = fabric_of(&cluster, settings).unwrap();
        let traffic = Traffic {
            placement: Some(placement.into()),
            ..collective(pattern, mebibytes << 20)
        };
        let [flows, packets] = busbw_in_both_modes(&fabric, &traffic);
        assert!(
            (flows / packets - 1.0).abs() <= 0.05,
            "{mebibytes} MiB on {nodes} nodes with `{settings}`: {flows} against {packets}"
        );
    }
}

#[test]
fn trees_agree_with_packet_mode() {
    let tree = Pattern::TreeAllreduce;
    assert_modes_agree(
        Layout::Flat,
        &[
            // The trip to the root and back is much of the time.
            (16, "", tree, 16, "linear"),
            // That trip overlaps with the work of the busiest NIC.
            (16, "failed=node4/mlx5_2", tree, 16, "linear"),
            (16, "failed=node4/mlx5_2 routing=ecmp", tree, 16, "linear"),
            // Bursts for one leaf hold up those for others, however long the run is.
            (12, "switch_radix=32 tapering=4", tree, 128, "random"),
            // Some queues are slow only while the bytes for the slow NIC are at their head.
            (
                64,
                "switch_radix=16 tapering=3 routing=dmodk slowed=node23/mlx5_5=0.1 failed=node50/mlx5_1",
                tree,
                16,
                "linear",
            ),
        ],
    );
}

#[test]
fn a_healthy_tree_blocks_itself_where_a_piece_overflows_a_window() {
    let fabric = fabric("num_levels=2 switch_count=4 vc_size=4096 cn_vc_size=4096");
    let traffic = collective(Pattern::TreeAllreduce, 32 << 20);
    let [flows, packets] = busbw_in_both_modes(&fabric, &traffic);
    assert_near(flows, packets, 0.1);
    assert!(busbw_by_loads(&fabric, &traffic) > 1.2 * packets);
}

#[test]
fn a_tree_inside_one_node_has_no_queues_however_small_the_windows_are() {
    let fabric = fabric_of(&gpu_nodes(1), "vc_size=8192").unwrap();
    let traffic = collective(Pattern::TreeAllreduce, 1 << 30);
    let [flows, packets] = busbw_in_both_modes(&fabric, &traffic);
    assert_near(flows, packets, 1e-9);
}

#[test]
fn a_run_can_be_stopped_while_its_queues_are_followed() {
    let (fabric, traffic) = (
        small_cluster(""),
        collective(Pattern::TreeAllreduce, 16 << 20),
    );
    let method = Method {
        mode: Some(Mode::Fluid),
        ..Method::default()
    };
    let seen = AtomicBool::new(false);
    let watcher = |done| {
        if seen.fetch_or((0.4..0.6).contains(&done), Relaxed) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let simulation = Simulation::new(&fabric, &traffic, method).unwrap();
    assert!(simulation.run(None, &watcher).is_none());
}

#[test]
fn the_start_of_a_long_tree_tells_how_long_it_takes() {
    let settings = "switch_radix=12 tapering=3 routing=dmodk";
    let fabric = fabric_of(&gpu_nodes(16), settings).unwrap();
    let traffic = collective(Pattern::TreeAllreduce, 256 << 20);
    // These steps of time are too few for the whole tree.
    let method = Method {
        mode: Some(Mode::Fluid),
        quick: true,
        ..Method::default()
    };
    let packets = busbw(&run_in(Mode::Packet, &fabric, &traffic));
    assert_near(busbw(&run_by(method, &fabric, &traffic)), packets, 0.05);
    assert!(busbw_by_loads(&fabric, &traffic) > 1.1 * packets);
}

#[test]
fn short_collectives_agree_with_packet_mode() {
    let slow_link = "switch_radix=16 routing=dmodk slowed=S_0_21:13=0.25";
    let slow_nic = "switch_radix=32 slowed=node5/mlx5_7=0.5";
    assert_modes_agree(
        Layout::Flat,
        &[
            // The NICs finish while most bytes still wait in the fabric.
            (24, slow_link, Pattern::Alltoall, 2, "linear"),
            // The windows that lead to the slow NIC fill only near the end.
            (8, slow_nic, Pattern::Alltoall, 8, "linear"),
            // Nothing is overloaded, but chance gives some links more chunks than others.
            (32, "switch_radix=16", Pattern::Alltoall, 2, "linear"),
            // The last piece to start has the whole ring still before it.
            (4, "switch_radix=32", Pattern::Allgather, 24, "linear"),
        ],
    );
}

#[test]
fn a_short_alltoall_near_a_slow_link_comes_close_to_packet_mode() {
    for (nodes, settings, mebibytes) in [
        // The run ends before enough chunks are stuck for the switches to avoid the link.
        (96, "switch_radix=32 slowed=S_0_6:23=0.1", 1),
        // Neighbours send to the same leaf at the same time, and waves of full queues build up.
        (64, "switch_radix=32 slowed=S_0_7:31=0.25", 4),
    ] {
        let fabric = fabric_of(&flat_nodes(nodes), settings).unwrap();
        let traffic = collective(Pattern::Alltoall, mebibytes << 20);
        let [flows, packets] = busbw_in_both_modes(&fabric, &traffic);
        // Packet mode's own results differ by up to a tenth from seed to seed here.
        assert_near(flows, packets, 0.1);
    }
}

#[test]
fn links_that_are_just_full_slow_a_scattered_ring_on_a_healthy_fabric() {
    let ring = (32, "switch_radix=12", Pattern::ReduceScatter, 256, "spread");
    assert_modes_agree(Layout::Rail, &[ring]);
}

#[test]
fn a_long_ring_can_tip_a_healthy_fabric_out_of_balance() {
    let fabric = fabric_of(&gpu_nodes(16), "switch_radix=12 tapering=3").unwrap();
    let ring = |gibibytes: u64| Traffic {
        placement: Some("random".into()),
        seed: 80,
        ..collective(Pattern::Allgather, gibibytes << 30)
    };
    // The links between pods are just full. Once one of them falls behind, it holds up the others.
    for (mode, traffic) in [(Mode::Packet, ring(1)), (Mode::Fluid, ring(64))] {
        let left = busbw(&run_in(mode, &fabric, &traffic)) / busbw_by_loads(&fabric, &traffic);
        assert!(left < 0.9, "{mode:?}: {left}");
    }
}

/// Asserts that the loads alone are within a `share` of packet mode, and the whole of fluid mode within 5%.
#[track_caller]
fn assert_loads_agree(fabric: &Fabric, traffic: &Traffic, share: f64) {
    let [flows, packets] = busbw_in_both_modes(fabric, traffic);
    assert_near(flows, packets, 0.05);
    assert_near(busbw_by_loads(fabric, traffic), packets, share);
}

#[test]
fn a_link_carries_no_more_than_its_credits_allow() {
    for (settings, pattern) in [
        ("link_delay=5000", Pattern::Alltoall),
        ("link_delay=5000", Pattern::RingAllreduce),
        ("cn_vc_size=8192", Pattern::Alltoall),
        // Queues are followed here, and a credit needs the cable's delay to come back too.
        ("link_delay=5000 slowed=node1/mlx5_0=0.1", Pattern::Alltoall),
    ] {
        let fabric = fabric_of(&gpu_nodes(8), settings).unwrap();
        let share = if settings.contains("slowed") {
            0.15
        } else {
            0.02
        };
        assert_loads_agree(&fabric, &collective(pattern, 128 << 20), share);
    }
}

#[test]
fn a_partly_used_node_holds_up_an_alltoall_until_its_messages_have_arrived() {
    for (nodes, ranks, settings) in [(8, 60, ""), (8, 60, "routing=dmodk"), (3, 17, "")] {
        let traffic = Traffic {
            ranks: Some(ranks),
            ..collective(Pattern::Alltoall, 64 << 20)
        };
        assert_loads_agree(
            &fabric_of(&gpu_nodes(nodes), settings).unwrap(),
            &traffic,
            0.05,
        );
    }
}

#[test]
fn a_nic_with_two_rails_gets_no_more_of_full_uplinks_than_the_others() {
    let fabric = fabric_of(&flat_nodes(32), "tapering=2 failed=node0/mlx5_0").unwrap();
    let traffic = collective(Pattern::Alltoall, 32 << 20);
    assert_loads_agree(&fabric, &traffic, 0.05);
    // Where a leaf is dead, all NICs of the next one have two rails, and none of them is left behind.
    let fabric = fabric_of(&gpu_nodes(32), "switch_radix=16 tapering=3 failed=S_0_0").unwrap();
    assert_loads_agree(&fabric, &traffic, 0.05);
}

#[test]
fn a_short_chunk_takes_a_whole_credit() {
    // Each message is a full chunk and one of 128 bytes, so a window holds half of its size.
    let settings = "vc_size=16384 cn_vc_size=16384 slowed=node1/mlx5_1=0.9";
    let fabric = fabric_of(&gpu_nodes(64), settings).unwrap();
    let traffic = collective(Pattern::Alltoall, 224 << 10);
    let [flows, packets] = busbw_in_both_modes(&fabric, &traffic);
    assert_near(flows, packets, 0.1);
}

#[test]
fn only_a_short_run_is_told_that_packets_suit_it_better() {
    let fabric = fabric_of(&gpu_nodes(4), "failed=node1/mlx5_2").unwrap();
    let is_told = |size| {
        let report = run_in(Mode::Fluid, &fabric, &collective(Pattern::Alltoall, size));
        assert!(report.leaves_out[0].contains("queues are followed"));
        (report.leaves_out.iter()).any(|own| own.contains("packet mode suits it better"))
    };
    assert_eq!([16 << 20, 4 << 30].map(is_told), [true, false]);
}

#[test]
fn slow_nics_that_share_links_leave_each_other_idle_by_chance() {
    let settings =
        "switch_radix=8 slowed=node3/mlx5_0=0.5 slowed=node9/mlx5_1=0.5 slowed=node10/mlx5_0=0.5";
    assert_modes_agree(
        Layout::Rail,
        &[(16, settings, Pattern::Allgather, 768, "random")],
    );
}

#[test]
fn a_nic_with_two_rings_gives_one_what_the_other_cannot_use() {
    // The rings are followed as streams at this size. The NIC never rests, as its load says.
    let traffic = collective(Pattern::Allgather, 16 << 30);
    let fabric = fabric_of(&gpu_nodes(32), "switch_radix=16 failed=node7/mlx5_3").unwrap();
    let report = run_in(Mode::Fluid, &fabric, &traffic);
    assert_near(busbw(&report), busbw_by_loads(&fabric, &traffic), 0.01);
}

#[test]
fn streams_agree_with_packet_mode() {
    for (settings, pattern) in [
        ("", Pattern::Uniform),
        ("tapering=3", Pattern::Uniform),
        ("failed=S_1_12 num_rails=2", Pattern::Bisection),
        ("routing=updown", Pattern::Bisection),
        ("", Pattern::Incast),
    ] {
        let traffic = Traffic {
            pattern,
            load: Some(0.8),
            ..Traffic::default()
        };
        let [flows, packets] = [Mode::Fluid, Mode::Packet]
            .map(|mode| run_in(mode, &fabric(settings), &traffic).delivered_load);
        // A saturated stream loses a little to blocking, which fluid mode leaves out.
        assert_near(flows, packets, 0.1);
    }
}

#[test]
fn more_queue_pairs_bring_ecmp_nearer_to_adaptive_routing() {
    let spread_ring = Traffic {
        placement: Some("spread".into()),
        ..collective(Pattern::RingAllreduce, 8 << 30)
    };
    let rates = ["routing=ecmp", "routing=ecmp qps=16", ""].map(|settings| {
        let fabric = fabric_of(&gpu_nodes(128), settings).unwrap();
        busbw(&run_in(Mode::Fluid, &fabric, &spread_ring))
    });
    assert!(
        rates[0] * 1.5 < rates[1] && rates[1] * 1.2 < rates[2],
        "{rates:?}"
    );
}

#[test]
fn drawn_collisions_give_what_hashing_every_flow_gives() {
    // The first has just under the most flows that are hashed, and the second just over.
    let [hashed, drawn] = [61, 62].map(|qps| {
        let settings = format!("routing=ecmp tapering=2 qps={qps}");
        let fabric = fabric_of(&gpu_nodes(128), &settings).unwrap();
        run_in(
            Mode::Fluid,
            &fabric,
            &collective(Pattern::Alltoall, 1 << 30),
        )
    });
    assert_eq!(drawn.leaves_out.len(), hashed.leaves_out.len() + 1);
    assert_near(busbw(&drawn), busbw(&hashed), 0.01);
}

#[test]
fn two_jobs_slow_each_other_only_where_they_share_links() {
    let neighbour = Job {
        pattern: Pattern::Alltoall,
        size: None,
        ranks: None,
    };
    for (placement, share) in [("linear", 1.0), ("spread", 0.5)] {
        let traffic = Traffic {
            placement: Some(placement.into()),
            jobs: vec![neighbour],
            ..collective(Pattern::Alltoall, 16 << 20)
        };
        let fabric = fabric_of(&gpu_nodes(16), "switch_radix=10 tapering=4").unwrap();
        for mode in [Mode::Fluid, Mode::Packet] {
            let report = run_in(mode, &fabric, &traffic);
            assert_eq!((report.ranks, report.jobs.len()), (128, 2));
            for job in report.jobs {
                assert_near(job.busbw / job.busbw_alone.unwrap(), share, 0.06);
            }
        }
    }
}

#[test]
fn two_jobs_together_never_send_more_than_a_link_can_carry() {
    let traffic = Traffic {
        placement: Some("spread".into()),
        jobs: vec!["alltoall".parse().unwrap()],
        ..collective(Pattern::Alltoall, 16 << 30)
    };
    let fabric = fabric_of(&gpu_nodes(16), "switch_radix=10 tapering=4").unwrap();
    let method = Method {
        mode: Some(Mode::Fluid),
        quick: true,
        ..Method::default()
    };
    let busiest = run_by(method, &fabric, &traffic).busiest_links[0].utilization;
    assert!((0.99..1.000_001).contains(&busiest), "{busiest}");
}

#[test]
fn each_ranked_loss_is_what_failing_that_part_gives() {
    let method = Method {
        rank_failures: true,
        ..Method::default()
    };
    let traffic = collective(Pattern::Alltoall, 1 << 30);
    for settings in ["tapering=3", "failed=S_0_1:5", "routing=dmodk"] {
        let fabric = small_cluster(settings);
        let report = run_by(method, &fabric, &traffic);
        let failures = &report.failures;
        assert!(failures.is_sorted_by(|a, b| a.loss >= b.loss) && failures[0].loss > 0.4);
        for failure in failures.iter().step_by(7) {
            let broken = fabric.impaired(&failure.part, 0.0).unwrap();
            // A single run may also follow the queues, which a ranking does not.
            let left = busbw_by_loads(&broken, &traffic);
            assert!(
                (failure.bandwidth / left - 1.0).abs() < 0.02,
                "{settings}: {failure:?} against {left}"
            );
        }
    }
}

#[test]
fn a_part_whose_loss_cuts_a_rank_off_comes_first() {
    let method = Method {
        rank_failures: true,
        ..Method::default()
    };
    let fabric = fabric("num_levels=2 switch_count=8");
    let report = run_by(method, &fabric, &collective(Pattern::Alltoall, 1 << 30));
    let (cutting, others) = report.failures.split_at(8 + 32);
    assert!(cutting.iter().all(|failure| failure.disconnects));
    // A leaf sends 28 of every 31 bytes up, and is left with three of its four uplinks.
    assert_eq!((others.len(), others[0].part.as_str()), (4 + 32, "S_1_8"));
    assert_near(1.0 - others[0].loss, 0.75 * 31.0 / 28.0 / 0.97, 0.01);
}
