//! GPU nodes and real cabling, with results that can be worked out by hand.

use super::*;
use crate::kernel::audit_fabric;
use crate::testing::{
    assert_near, collective, fabric, fabric_of, gpu_nodes, node_type, run, run_in,
};
use crate::{Mode, Pattern, Report, Traffic};

const GIB: u64 = 1 << 30;
/// What eight NICs of 50 GB/s give a ring, and an all-to-all.
const RING: f64 = 400.0 * 0.95;
const SENDS: f64 = 400.0 * 0.85;

fn fluid(cluster: &Cluster, settings: &str, traffic: &Traffic) -> Report {
    run_in(Mode::Fluid, &fabric_of(cluster, settings).unwrap(), traffic)
}

fn busbw(cluster: &Cluster, settings: &str, pattern: Pattern) -> f64 {
    let report = fluid(cluster, settings, &collective(pattern, 8 * GIB));
    report.collective.unwrap().busbw
}

#[test]
fn rings_use_every_rail_and_an_all_to_all_sends_what_leaves_the_node() {
    for pattern in [
        Pattern::RingAllreduce,
        Pattern::Allgather,
        Pattern::ReduceScatter,
    ] {
        assert_near(busbw(&gpu_nodes(128), "", pattern), RING, 0.01);
    }
    let alltoall = busbw(&gpu_nodes(128), "", Pattern::Alltoall);
    assert_near(alltoall, SENDS / 8.0 * 1023.0 / 1016.0, 0.01);
}

#[test]
fn one_node_needs_no_fabric_and_two_gain_from_trees() {
    assert_near(busbw(&gpu_nodes(1), "", Pattern::Allgather), 360.0, 0.01);
    assert_near(busbw(&gpu_nodes(1), "", Pattern::Alltoall), 320.0, 0.01);
    let algorithm = |nodes, size| {
        let report = fluid(&gpu_nodes(nodes), "", &collective(Pattern::Allreduce, size));
        report.collective.unwrap().algorithm
    };
    assert_eq!(
        [algorithm(2, GIB), algorithm(16, GIB), algorithm(16, 1024)],
        ["tree", "ring", "tree"]
    );
    let alone = fabric_of(&gpu_nodes(1), "").unwrap();
    let report = run_in(Mode::Packet, &alone, &collective(Pattern::Allreduce, GIB));
    assert!(report.has_result() && report.packets == 0);
}

#[test]
fn pxn_keeps_an_all_to_all_on_its_rails() {
    let hops = |layout| {
        let cluster = Cluster {
            layout: Some(layout),
            ..gpu_nodes(32)
        };
        let report = fluid(&cluster, "", &collective(Pattern::Alltoall, GIB));
        report.mean_hops.unwrap()
    };
    assert_near(hops(Layout::Rail), 1.0, 1e-6);
    // Three of a node's 31 peers share its leaf.
    assert_near(hops(Layout::Flat), 3.0 - 2.0 * 3.0 / 31.0, 1e-4);
}

#[test]
fn any_oversubscription_keeps_the_ranks_and_is_exact() {
    for (nodes, ratio) in [(16, 2.0), (128, 2.0), (100, 1.5), (300, 7.0), (3, 0.5)] {
        let traffic = collective(Pattern::Alltoall, GIB);
        let report = fluid(&gpu_nodes(nodes), &format!("tapering={ratio}"), &traffic);
        assert_eq!((report.ranks, report.terminals), (8 * nodes, 8 * nodes));
        assert_near(report.tapering, ratio, 0.002);
    }
    // Of a node's 127 peers, 96 are beyond the uplinks of its leaves.
    let [full, halved] = ["", "tapering=2"].map(|o| busbw(&gpu_nodes(128), o, Pattern::Alltoall));
    assert_near(halved / full, 127.0 / 192.0, 0.01);

    for (tapering, terminals) in [("2", 128), ("1.909", 168)] {
        let settings = [
            ("switch_radix", "64"),
            ("terminals", "128"),
            ("tapering", tapering),
        ];
        let settings = settings.map(|(key, value)| crate::Entry::text(key, value));
        let fabric = crate::Fabric::new(crate::Config::new(&settings, &[]).unwrap(), &[]).unwrap();
        let report = run_in(Mode::Packet, &fabric, &collective(Pattern::Alltoall, 1024));
        assert_eq!((report.ranks, report.terminals), (128, terminals));
    }
}

#[test]
fn a_node_works_around_a_dead_nic_but_not_around_losing_all() {
    let ring = |settings| busbw(&gpu_nodes(16), settings, Pattern::RingAllreduce);
    assert_near(ring("failed=node3/mlx5_2"), RING / 2.0, 0.01);
    assert_near(ring("slowed=node3/mlx5_2=0.25"), RING / 4.0, 0.01);
    // Every node loses the same rail.
    assert_near(ring("failed=S_0_2"), RING * 7.0 / 8.0, 0.01);
    // Without spines, no other NIC can stand in for a dead one. The other rails need no spine.
    assert_near(ring("failed=S_1_8,S_1_9"), RING, 0.01);
    assert_near(
        ring("failed=S_1_8,S_1_9,node3/mlx5_2"),
        RING * 7.0 / 8.0,
        0.01,
    );
    for (fault, remark) in [
        ("node3/mlx5_2", "`node3` lacks a working NIC"),
        ("S_0_2", "1 of the 8 rails cannot join all nodes"),
        ("node3", "`node3` is cut off"),
    ] {
        let broken = fabric_of(&gpu_nodes(4), &format!("failed={fault}")).unwrap();
        let traffic = collective(Pattern::Alltoall, GIB);
        let simulation = crate::Simulation::new(&broken, &traffic, crate::Method::default());
        let notes = simulation.unwrap().notes().to_vec();
        assert!(notes[0].message.starts_with(remark), "{notes:?}");
    }
    for mode in [Mode::Packet, Mode::Fluid] {
        let cut = fabric_of(&gpu_nodes(4), "failed=node3").unwrap();
        let report = run_in(mode, &cut, &collective(Pattern::Alltoall, 1 << 20));
        assert_eq!((report.collective, report.unroutable_messages), (None, 48));
    }
}

#[test]
fn a_node_that_is_only_partly_used_is_named_because_it_slows_the_job() {
    let fabric = fabric_of(&gpu_nodes(3), "").unwrap();
    let notes = |ranks| {
        let traffic = crate::Traffic {
            ranks: Some(ranks),
            ..collective(Pattern::RingAllreduce, GIB)
        };
        let simulation = crate::Simulation::new(&fabric, &traffic, crate::Method::default());
        let notes = simulation.unwrap().notes().to_vec();
        notes
            .into_iter()
            .map(|note| note.message)
            .collect::<Vec<_>>()
    };
    assert_eq!(notes(16), [""; 0]);
    assert_eq!(
        notes(17),
        [
            "`node2` brings fewer NICs to the job than others do, so some of them carry several rails"
        ]
    );
}

#[test]
fn racks_of_unequal_size_keep_the_laws_of_packets() {
    let racks = Cluster {
        node: Some(NodeType {
            nvlink_nodes: 2,
            ..node_type()
        }),
        layout: Some(Layout::Flat),
        ..gpu_nodes(9)
    };
    for routing in ["adaptive", "ecmp", "dmodk"] {
        let settings = format!("switch_radix=16 routing={routing} failed=S_0_1:9,H_4");
        let fabric = fabric_of(&racks, &settings).unwrap();
        for pattern in [
            Pattern::Alltoall,
            Pattern::Allgather,
            Pattern::TreeAllreduce,
        ] {
            let traffic = Traffic {
                ranks: Some(69),
                ..collective(pattern, 300_000)
            };
            assert_eq!(
                audit_fabric(&fabric, &traffic).collective.unwrap().ranks,
                69
            );
        }
    }
}

#[test]
fn a_collective_on_a_tree_of_codes_may_be_a_reduce_scatter() {
    let [gather, scatter] = [Pattern::Allgather, Pattern::ReduceScatter]
        .map(|pattern| run("", &collective(pattern, 1 << 20)).collective.unwrap());
    assert_near(scatter.busbw, gather.busbw, 1e-9);
    let choice = collective(Pattern::Allreduce, 1 << 20);
    let error = crate::Simulation::new(&fabric(""), &choice, crate::Method::default()).unwrap_err();
    assert!(error.message.contains("needs `hardware`"), "{error}");
}

/// `trunks` is such as `a-b a-b b-c`, and `nics` such as `n1@a n2/eth0@b`.
fn cabling(extent: Extent, trunks: &str, nics: &str) -> Cluster {
    let mut switches: Vec<(String, Option<u64>)> = Vec::new();
    let mut end = |name: &str| {
        let place = switches.iter().position(|own| own.0 == name);
        switches.extend(place.is_none().then(|| (name.to_owned(), None)));
        (place.unwrap_or(switches.len() - 1), None)
    };
    let trunks = trunks.split_whitespace().map(|trunk| {
        let (a, b) = trunk.split_once('-').unwrap();
        SwitchCable {
            ends: [end(a), end(b)],
            rate: None,
        }
    });
    let trunks = trunks.collect();
    let nics = nics.split_whitespace().map(|nic| {
        let (name, switch) = nic.split_once('@').unwrap();
        let (node, device) = name.split_once('/').unzip();
        NicCable {
            node: node.unwrap_or(name).to_owned(),
            device: device.map(str::to_owned),
            at: end(switch),
            ..NicCable::default()
        }
    });
    let nics = nics.collect();
    Cluster {
        cabling: Some(Cabling {
            source: "site".into(),
            extent,
            switches,
            nics,
            trunks,
        }),
        ..Cluster::default()
    }
}

#[test]
fn irregular_cabling_keeps_the_laws_and_both_modes_agree_on_it() {
    let nics = "n1@a n2@a n3@b n4@b n5@c n6@c";
    for (trunks, more) in [
        // No spines, and a cable from a switch to itself.
        ("a-b b-c b-b", ""),
        // The only way from `a` to `c` goes down to `b` and up again.
        ("a-s b-s b-t c-t", ""),
        ("a-s b-s c-s a-t b-t c-t", "manager@s"),
        ("a-s b-s c-t s-u t-v u-w v-w", ""),
    ] {
        for routing in ["adaptive", "dmodk", "ecmp"] {
            let cluster = cabling(Extent::Cables, trunks, &format!("{nics} {more}"));
            let fabric = fabric_of(&cluster, &format!("routing={routing}")).unwrap();
            let traffic = collective(Pattern::Alltoall, 16 << 20);
            let packets = audit_fabric(&fabric, &traffic).collective.unwrap().busbw;
            let flows = run_in(Mode::Fluid, &fabric, &traffic).collective.unwrap();
            let error = flows.busbw / packets - 1.0;
            assert!(error.abs() < 0.15, "{trunks}, {routing}: {error}");
        }
    }
}

#[test]
fn parts_of_real_cabling_go_by_the_sites_names() {
    let site = cabling(
        Extent::Cables,
        "a-s a-t b-s b-t",
        "gpu-1/hca0@a gpu-2/hca0@a gpu-3/hca0@b gpu-10/hca0@b",
    );
    let shift = Traffic {
        pattern: Pattern::Bisection,
        load: Some(1.0),
        ..Traffic::default()
    };
    for (fault, load) in [
        ("", 1.0),
        ("failed=s", 0.5),
        ("failed=t-a", 0.5),
        ("slowed=a:3=0.5", 0.75),
        ("slowed=b:up=0.25", 0.25),
        ("slowed=gpu-10=0.5", 0.75),
    ] {
        assert_near(fluid(&site, fault, &shift).delivered_load, load, 0.01);
    }
    let busiest = &fluid(&site, "failed=s", &shift).busiest_links[0];
    assert!([&busiest.from, &busiest.to].contains(&&"t".to_owned()));
    let error = fabric_of(&site, "failed=gpu-1/hca9").unwrap_err();
    assert_eq!(error.hint.as_deref(), Some("did you mean `gpu-1/hca0`?"));
}

#[test]
fn what_a_file_does_not_say_is_assumed_not_to_block() {
    for (extent, trunks) in [
        (Extent::Leaves, ""),
        (Extent::Hierarchy, "a-s b-s c-t s-u t-u"),
    ] {
        let cluster = Cluster {
            node: Some(node_type()),
            ..cabling(extent, trunks, "n1@a n2@a n3@b n4@b n5@c n6@c")
        };
        let full = busbw(&cluster, "", Pattern::Alltoall);
        assert_near(full, SENDS / 8.0 * 47.0 / 40.0, 0.01);
        assert_near(
            busbw(&cluster, "switch_radix=4", Pattern::Alltoall),
            full,
            1e-6,
        );
        // Four of a node's five peers are on other leaves.
        let halved = busbw(&cluster, "tapering=2", Pattern::Alltoall);
        assert_near(halved / full, 5.0 / 8.0, 0.01);
    }
}

#[test]
fn a_missing_cable_shifts_no_rail_and_other_hosts_take_no_ranks() {
    let nic = |node, rail| format!("n{node}/mlx5_{rail}@r{rail} ");
    let pairs = (0..4).flat_map(|node| (0..8).map(move |rail| (node, rail)));
    let nics = pairs.filter(|&pair| pair != (1, 2)).map(|(n, r)| nic(n, r));
    let cluster = Cluster {
        node: Some(node_type()),
        ..cabling(
            Extent::Leaves,
            "",
            &(nics.collect::<String>() + "nas/ib0@r0"),
        )
    };
    let report = fluid(&cluster, "", &collective(Pattern::Allgather, 8 * GIB));
    assert_eq!(report.ranks, 32);
    assert_near(report.collective.unwrap().busbw, RING / 2.0, 0.01);
    // Only the two hops to and from the missing NIC leave their rail.
    assert_near(report.mean_hops.unwrap(), 1.0 + 2.0 * 2.0 / 32.0, 1e-4);
}

#[test]
fn what_cannot_be_built_is_refused_with_the_cause() {
    let two_halves = cabling(Extent::Cables, "a-s b-t", "n1@a n2@b");
    let circle = cabling(Extent::Hierarchy, "a-s s-t t-s", "n1@a n2@a");
    for (cluster, settings, want) in [
        (
            &two_halves,
            "",
            "site: the fabric is not connected: no cables lead from `a` to `b`",
        ),
        (&two_halves, "tapering=2", "it lists every cable"),
        (&circle, "", "listed below itself"),
        (&gpu_nodes(0), "", "`nodes` must be from 1 to 250000"),
        (&gpu_nodes(u32::MAX), "", "`nodes` must be from 1 to 250000"),
        (
            &gpu_nodes(1000),
            "switch_radix=16",
            "16-port switches cannot hold",
        ),
        (&gpu_nodes(4), "terminals=8", "`terminals` cannot be set"),
    ] {
        let error = fabric_of(cluster, settings).unwrap_err();
        assert!(error.message.contains(want), "{error}");
    }
}
