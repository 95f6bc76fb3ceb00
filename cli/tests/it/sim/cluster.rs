//! GPU nodes and real cabling, through the command and the step.

use serde_json::{Value, json};

use super::command::sim;
use crate::sandbox::{Sandbox, shared};

const H100: &str = "--hardware hgx-h100-ib -o json";

fn busbw(report: &Value) -> f64 {
    report["collective"]["busbw"].as_f64().unwrap()
}

/// What `ibnetdiscover` prints for two leaves of two nodes each, under two spines. The cable from
/// `leaf-b` to `spine-2` has half the speed of the others.
fn discovered() -> String {
    let switch =
        |guid: u32, name: &str| (format!("S-{guid:016x}"), format!("MF0;{name}:MQM9700/U1"));
    let nic = |guid: u32, name: &str| (format!("H-{guid:016x}"), format!("{name} mlx5_0"));
    let parts = [
        switch(1, "leaf-a"),
        switch(2, "leaf-b"),
        switch(3, "spine-1"),
        switch(4, "spine-2"),
        nic(5, "gpu1"),
        nic(6, "gpu2"),
        nic(7, "gpu3"),
        nic(8, "gpu4"),
    ];
    let cables = [
        ((0, 1), (4, 1), "4xNDR"),
        ((0, 2), (5, 1), "4xNDR"),
        ((1, 1), (6, 1), "4xNDR"),
        ((1, 2), (7, 1), "4xNDR"),
        ((0, 33), (2, 1), "4xNDR"),
        ((0, 34), (3, 1), "4xNDR"),
        ((1, 33), (2, 2), "4xNDR"),
        ((1, 34), (3, 2), "4xHDR"),
    ];
    let mut lines = vec!["# Topology file: generated on Thu Jan  1 00:00:00 2026".to_owned()];
    for (index, (id, description)) in parts.iter().enumerate() {
        let kind = if index < 4 { "Switch\t64" } else { "Ca\t1" };
        lines.push(format!("\n{kind} \"{id}\"\t\t# \"{description}\""));
        for (a, b, link) in cables {
            for ((own, port), (far, far_port)) in [(a, b), (b, a)] {
                let (id, description) = &parts[far];
                let line =
                    format!("[{port}]\t\"{id}\"[{far_port}]\t\t# \"{description}\" lid 1 {link}");
                lines.extend((own == index).then_some(line));
            }
        }
    }
    lines.join("\n") + "\n"
}

#[test]
fn a_thousand_gpus_reach_what_hardware_does_and_keep_their_ranks_at_any_oversubscription() {
    let sandbox = Sandbox::new();
    let line = format!("{H100} --nodes 128 --traffic ring-allreduce --size 8G");
    let report = sim(&sandbox, &line).exited(0).json();
    assert!((370.0..390.0).contains(&busbw(&report)), "{report}");
    assert_eq!(
        [&report["mode"], &report["ranks"], &report["simulated"]],
        [&json!("fluid"), &json!(1024), &json!(true)]
    );
    for ratio in ["2", "2:1", "3:2"] {
        let line =
            format!("{H100} --nodes 16 --layout flat --oversubscription {ratio} --mode fluid");
        assert_eq!(sim(&sandbox, &line).exited(0).json()["ranks"], 128);
    }
}

#[test]
fn real_cabling_keeps_its_names_ports_and_speeds() {
    let sandbox = Sandbox::with_file("fabric.txt", discovered());
    let delivered = |flags: &str| {
        let line = format!("--fabric fabric.txt -o json --traffic bisection --load 1 {flags}");
        let report = sim(&sandbox, &line).exited(0).json();
        report["delivered_load"].as_f64().unwrap()
    };
    for (flags, want) in [
        ("--mode packet", 0.75),
        ("--mode fluid", 0.75),
        ("--mode fluid --fail leaf-b:34", 0.5),
        ("--mode fluid --fail leaf-b-spine-1", 0.25),
    ] {
        assert!((delivered(flags) / want - 1.0).abs() < 0.05, "{flags}");
    }
    sandbox.write("future.txt", discovered().replace("4xHDR", "4xZDR"));
    sim(&sandbox, "--fabric future.txt --mode fluid")
        .exited(0)
        .says("the speed `4xZDR` is not known");
    sim(&sandbox, "--fabric fabric.txt --rank-failures")
        .exited(0)
        .says("SIMULATED")
        .says("switch spine-1")
        .says("link leaf-a:1 to gpu1/mlx5_0")
        .says("fluid mode leaves out");
}

#[test]
fn a_topology_and_a_list_of_leaves_give_the_same_cluster() {
    let tree =
        "SwitchName=a Nodes=gpu[1-4]\nSwitchName=b Nodes=gpu[5-8]\nSwitchName=top Switches=a,b\n";
    let sandbox = Sandbox::with_file("topology.conf", tree);
    sandbox.write(
        "leaves.yaml",
        "switches: 1\nleaves: {a: ['gpu[1-4]'], b: ['gpu[5-8]']}\n",
    );
    sandbox.write("job.txt", "gpu1\ngpu5\n");
    let [tree, list] = ["topology.conf", "leaves.yaml"].map(|file| {
        let line =
            format!("{H100} --fabric {file} --traffic alltoall --placement job.txt --mode fluid");
        sim(&sandbox, &line).exited(0).says("is assumed").json()
    });
    assert_eq!(
        (&tree["ranks"], &tree["mean_hops"]),
        (&json!(16), &json!(3.0))
    );
    assert_eq!(tree["collective"], list["collective"]);
}

#[test]
fn bad_clusters_are_refused_with_the_cause() {
    let whole = discovered();
    let sandbox = Sandbox::with_file("cut.txt", &whole[..whole.len() * 4 / 5]);
    sandbox.write(
        "apart.conf",
        "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\n",
    );
    sandbox.write("whole.txt", &whole);
    sandbox.write("empty.txt", "");
    for (line, cause) in [
        ("--fabric empty.txt", "empty.txt is empty"),
        ("--fabric cut.txt", "the file is cut off"),
        (
            "--fabric apart.conf",
            "not connected: no cables lead from `a` to `b`",
        ),
        ("--fabric whole.txt --fail leaf-c", "has no `leaf-c`"),
        (
            "--fabric whole.txt --dot whole.txt",
            "the simulation reads it",
        ),
        ("--hardware hgx-h100-ib", "needs the number of `nodes`"),
        ("--hardware hgx-h10-ib --nodes 2", "hgx-h100-ib"),
        (
            "--hardware hgx-h100-ib --nodes 4000000000",
            "must be from 1 to",
        ),
        (
            "--hardware hgx-h100-ib --nodes 2 --ranks 17",
            "must be from 2 to 16",
        ),
        (
            "--hardware hgx-h100-ib --nodes 2 --ranks 16 --job alltoall",
            "need more than",
        ),
        (
            "--hardware hgx-h100-ib --nodes 2 --oversubscription 0",
            "expected a ratio",
        ),
        ("--nodes 2", "need `hardware`"),
    ] {
        sim(&sandbox, line).exited(2).says(cause);
    }
}

#[test]
fn the_step_takes_what_the_command_does() {
    let with = "{hardware: hgx-h100-ib, nodes: 16, layout: flat, mode: fluid, rank_failures: true, \
        fabric: {routing: ecmp, qps: 4}, traffic: {jobs: [{pattern: allgather}]}}";
    let workflow = format!("flow: 1\nname: w\nsteps:\n  sim: {{uses: sim.fattree, with: {with}}}");
    let sandbox = Sandbox::with_file("w.yaml", workflow);
    let ran = sandbox.flow(&["run", "w.yaml", "-o", "json"]).exited(0);
    let flags = "--nodes 16 --layout flat --mode fluid --rank-failures --routing ecmp --qps 4 --job allgather";
    let alone = sim(&sandbox, &format!("{H100} {flags}")).exited(0).json();
    assert_eq!(ran.step("sim")["outputs"], alone);
    assert_eq!(alone["jobs"][1]["ranks"], 64);
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn a_discovered_fabric_with_its_own_tables_gives_what_its_config_does() {
    let path = |name: &str| shared("field/fattree").join(name).display().to_string();
    let settings = "packet_size=512 chunk_size=512 link_delay=0 router_delay=90 link_bandwidth=12.5 \
        cn_bandwidth=12.5 vc_size=65536 cn_vc_size=65536";
    let settings: Vec<_> = settings
        .split_whitespace()
        .map(|s| format!("--set {s}"))
        .collect();
    for tables in [
        "opensm-lfts.ftree.dump",
        "dump_fts.ftree.txt",
        "opensm-lfts.updn.dump",
    ] {
        let tables = path(&format!("static/{tables}"));
        let flags = format!(
            "-o json --load 0.6 --tables {tables} {}",
            settings.join(" ")
        );
        let [real, config] = [
            format!("--fabric {}", path("static/ibnetdiscover.txt")),
            path("conf/wiki-48.conf"),
        ]
        .map(|fabric| {
            sim(&Sandbox::new(), &format!("{fabric} {flags}"))
                .exited(0)
                .json()
        });
        assert_eq!(real, config);
    }
}

#[test]
#[cfg_attr(not(has_shared), ignore = "needs ../shared")]
fn two_switches_of_mixed_speeds_without_a_spine_can_be_simulated() {
    let file = shared("field/bench/ibnetdiscover-mixed-speeds.txt");
    let line = format!("--fabric {} -o json --traffic alltoall", file.display());
    let [packets, flows] = ["packet", "fluid"].map(|mode| {
        sim(&Sandbox::new(), &format!("{line} --mode {mode}"))
            .exited(0)
            .json()
    });
    assert_eq!(
        (&packets["ranks"], &packets["switches"]),
        (&json!(12), &json!([2]))
    );
    let link = &packets["busiest_links"][0];
    assert!(
        link["from"].as_str().unwrap().starts_with("switch"),
        "{link}"
    );
    assert!((busbw(&flows) / busbw(&packets) - 1.0).abs() < 0.05);
}
