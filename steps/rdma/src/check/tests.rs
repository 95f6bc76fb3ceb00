//! Nodes of no known type, in shapes that a rehearsal does not have.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use flow_engine::{Finding, Status};

use super::collect::{COUNTERS_COMMAND, NodePorts, PORTS_COMMAND};
use super::pairing::GpuLayout;
use super::rails::{ExpectedRails, RailInputs};
use super::verdict::{NodeRails, PeerValues};
use super::{loopback, node_inventory, server_models};
use crate::{Inventory, Pairing};

/// A NIC's name, the PCIe switch that it hangs on, and its state. Four GPUs have the first four switches.
type Nic<'a> = (&'a str, usize, &'a str);

const UP: &str = "4: ACTIVE";
const DOWN: &str = "1: DOWN";
const HEALTHY: [Nic; 4] = [
    ("mlx5_2", 0, UP),
    ("mlx5_10", 1, UP),
    ("mlx5_0", 2, UP),
    ("mlx5_1", 3, UP),
];
const STORAGE: Nic = ("mlx5_9", 5, UP);

fn node(nics: &[Nic], flat: bool) -> NodePorts {
    let (mut ports, mut pci) = (String::new(), String::new());
    let mut device = |switch: usize, slot: usize, vendor: &str| {
        let address = format!("0000:{switch}{slot}:00.0");
        let bridges = if flat {
            String::new()
        } else {
            format!("0000:{switch}0:01.0/0000:{switch}1:00.0/")
        };
        let path = format!("/sys/devices/pci0000:{switch}0/{bridges}{address}");
        let _ = write!(
            pci,
            "{address}/path:{path}\n{address}/vendor:{vendor}\n{address}/numa_node:-1\n"
        );
        path
    };
    for gpu in 0..4 {
        device(gpu, 3, "0x10de");
    }
    for (name, switch, state) in nics {
        let path = device(*switch, 4, "0x15b3");
        let _ = write!(
            ports,
            "{name}/device:{path}\n{name}/ports/1/state:{state}\n{name}/ports/1/rate:400 Gb/sec\n{name}/ports/1/link_layer:InfiniBand\n"
        );
    }
    NodePorts::of(&ports, &pci)
}

/// The first node's inventory and findings, among its peers.
fn judge(fleet: &[NodePorts]) -> (Inventory, Vec<Finding>) {
    let group: Vec<&NodePorts> = fleet.iter().collect();
    let expected = ExpectedRails::of(&group, None, &RailInputs::default()).unwrap();
    let rails = NodeRails {
        host: group[0],
        slots: &expected.rails(&group)[0],
        expected: &expected,
    };
    let inventory = rails.inventory("node");
    let findings = [
        rails.judge(&PeerValues::default()).findings,
        rails.far_nics(&inventory),
    ]
    .concat();
    (inventory, findings)
}

fn rails(inventory: &Inventory) -> Vec<(usize, &str, usize)> {
    inventory
        .rails
        .iter()
        .map(|rail| {
            (
                rail.rail,
                rail.device.as_str(),
                rail.gpu.as_ref().unwrap().index,
            )
        })
        .collect()
}

fn blamed(findings: &[Finding]) -> Vec<(Status, Option<&str>)> {
    findings
        .iter()
        .map(|finding| (finding.status, finding.device.as_deref()))
        .collect()
}

#[test]
fn rails_follow_the_bus_and_not_the_names_even_without_numa() {
    let (inventory, findings) = judge(&[node(&[&HEALTHY[..], &[STORAGE]].concat(), false)]);
    assert_eq!(
        rails(&inventory),
        [
            (0, "mlx5_2", 0),
            (1, "mlx5_10", 1),
            (2, "mlx5_0", 2),
            (3, "mlx5_1", 3)
        ]
    );
    assert_eq!(
        (inventory.pairing, findings),
        (Pairing::PcieDistance, Vec::new())
    );
}

#[test]
fn each_node_keeps_its_own_names_and_a_missing_nic_shifts_no_rail() {
    let renamed = [("ib0", 0, UP), ("ib1", 2, UP), ("ib2", 3, UP)];
    let (inventory, findings) = judge(&[node(&renamed, false), node(&HEALTHY, false)]);
    assert_eq!(
        rails(&inventory),
        [(0, "ib0", 0), (2, "ib1", 2), (3, "ib2", 3)]
    );
    assert_eq!(blamed(&findings), [(Status::Fail, Some("mlx5_10"))]);
    assert_eq!(findings[0].details["bus_id"], "0000:14:00.0");
}

#[test]
fn a_storage_port_never_stands_in_for_a_rail() {
    let healthy = || node(&[&HEALTHY[..], &[STORAGE]].concat(), false);
    let dead = [
        HEALTHY[0],
        ("mlx5_10", 1, DOWN),
        HEALTHY[2],
        HEALTHY[3],
        STORAGE,
    ];
    let gone = [HEALTHY[0], HEALTHY[2], HEALTHY[3], STORAGE];
    for fleet in [
        vec![node(&dead, false)],
        vec![node(&gone, false), healthy()],
        vec![
            node(&dead, true),
            node(&[&HEALTHY[..], &[STORAGE]].concat(), true),
        ],
    ] {
        assert_eq!(blamed(&judge(&fleet).1), [(Status::Fail, Some("mlx5_10"))]);
    }
}

#[test]
fn a_rail_that_is_down_on_every_node_is_no_majority() {
    let dead = || {
        node(
            &[HEALTHY[0], HEALTHY[1], HEALTHY[2], ("mlx5_1", 3, DOWN)],
            false,
        )
    };
    assert_eq!(
        blamed(&judge(&[dead(), dead(), dead()]).1),
        [(Status::Fail, Some("mlx5_1"))]
    );
}

/// A node with the first `count` NICs of `HEALTHY`, at this rate and of this model.
fn changed(count: usize, gbps: f64, model: &str) -> NodePorts {
    let mut host = node(&HEALTHY[..count], false);
    for port in &mut host.ports {
        (port.gbps, port.model) = (Some(gbps), Some(model.to_owned()));
    }
    host
}

#[test]
fn a_majority_of_slow_or_short_nodes_fails_beside_one_like_node_that_shows_more() {
    for (count, gbps, faults) in [(4, 200.0, 4), (2, 400.0, 2)] {
        let flawed = || changed(count, gbps, "MT4129");
        let fleet = [flawed(), flawed(), flawed(), changed(4, 400.0, "MT4129")];
        assert_eq!(
            server_models::group(&fleet, &RailInputs::default()),
            [[0, 1, 2, 3]]
        );
        let statuses: Vec<Status> = judge(&fleet)
            .1
            .iter()
            .map(|finding| finding.status)
            .collect();
        assert_eq!(statuses, vec![Status::Fail; faults], "{count} at {gbps}");
    }
}

#[test]
fn a_port_on_another_network_is_no_rail() {
    let mut flipped = node(&HEALTHY, false);
    flipped.ports[1].link_layer = Some(crate::LinkLayer::Roce);
    let findings = judge(&[flipped, node(&HEALTHY, false)]).1;
    assert_eq!(blamed(&findings)[0], (Status::Fail, Some("mlx5_10")));
}

#[test]
fn nodes_with_another_model_of_nic_are_judged_apart() {
    let fleet = [
        changed(4, 400.0, "MT4129"),
        changed(4, 200.0, "MT4123"),
        changed(3, 200.0, "MT4123"),
    ];
    assert_eq!(
        server_models::group(&fleet, &RailInputs::default()),
        [vec![0], vec![1, 2]]
    );
}

#[test]
fn a_node_that_shows_only_its_storage_port_is_no_other_model() {
    let with_storage = |rails: usize, state| {
        let mut host = node(
            &[&HEALTHY[..rails], &[("mlx5_9", 5, state)]].concat(),
            false,
        );
        for port in &mut host.ports {
            let model = if port.device == "mlx5_9" {
                "MT4123"
            } else {
                "MT4129"
            };
            port.model = Some(model.to_owned());
        }
        host
    };
    let fleet = [with_storage(0, UP), with_storage(4, DOWN)];
    assert_eq!(
        server_models::group(&fleet, &RailInputs::default()),
        [[0, 1]]
    );
    assert_eq!(judge(&fleet).1[0].status, Status::Fail);
}

#[test]
fn an_ethernet_device_without_a_gid_carries_no_rdma() {
    let host = NodePorts::of(
        "an0/ports/1/state:4: ACTIVE\nan0/ports/1/link_layer:Ethernet\n",
        "",
    );
    assert!(ExpectedRails::of(&[&host], None, &RailInputs::default()).is_none());
}

#[test]
fn a_real_shell_measures_every_pair_and_the_fastest_win() {
    let host = node(&HEALTHY, true);
    let (mut inventory, _) = judge(std::slice::from_ref(&host));
    assert_eq!(inventory.pairing, Pairing::NumaAffinity);
    let gpus = node_inventory::gpus(&GpuLayout::of(&host));
    let tools = tempfile::tempdir().unwrap();
    let perftest = "case $* in *mlx5_2*=0000:33*|*mlx5_10*=0000:23*|*mlx5_0*=0000:13*|*mlx5_1\\ *=0000:03*) echo 390.5 ;; *) echo 180.5 ;; esac; echo freeing";
    for (name, body) in [("ib_write_bw", perftest), ("sleep", ":")] {
        fs::write(tools.path().join(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(tools.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!(
        "{}:{}",
        tools.path().display(),
        std::env::var("PATH").unwrap()
    );
    let output = Command::new("sh")
        .args(&loopback::argv(&inventory, &gpus)[1..])
        .env("PATH", path)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(text.lines().count(), 16, "{text}");

    let all_but_one = text.split_once('\n').unwrap().1;
    assert_eq!(
        loopback::pair(&mut inventory, &gpus, all_but_one).findings[0].status,
        Status::Unsupported
    );
    let (findings, figures) = loopback::pair(&mut inventory, &gpus, &text).into_parts();
    assert_eq!(findings, []);
    let figures: Vec<_> = figures.map(|figure| figure.value).collect();
    assert_eq!(figures, [Some(390.5); 4]);
    assert_eq!(
        rails(&inventory),
        [
            (0, "mlx5_2", 3),
            (1, "mlx5_10", 2),
            (2, "mlx5_0", 1),
            (3, "mlx5_1", 0)
        ]
    );
}

#[test]
fn a_real_shell_reads_sysfs() {
    let sys = tempfile::tempdir().unwrap();
    for (file, value) in [
        ("state", UP),
        ("link_layer", "Ethernet"),
        ("rate", "2.5 Gb/sec (1X SDR)"),
        ("gids/0", "0000:0000:0000:0000:0000:0000:0000:0000"),
        ("gids/5", "0000:0000:0000:0000:0000:ffff:0a00:0001"),
        ("gid_attrs/types/5", "RoCE v2"),
        ("hw_counters/link_downed", "2"),
    ] {
        let path = sys.path().join("class/infiniband/rxe0/ports/1").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{value}\n")).unwrap();
    }
    let run = |command: [&str; 5]| {
        String::from_utf8(
            Command::new("sh")
                .args(&command[1..4])
                .arg(sys.path())
                .arg("link_downed")
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    let host = NodePorts::of(&[PORTS_COMMAND, COUNTERS_COMMAND].map(run).concat(), "");
    let (inventory, findings) = judge(std::slice::from_ref(&host));
    let rail = &inventory.rails[0];
    assert_eq!(
        (rail.gbps, rail.gid_index, &rail.gpu, findings),
        (Some(2.5), Some(5), &None, Vec::new())
    );
    assert_eq!(host.ports[0].counters["link_downed"], 2);
}
