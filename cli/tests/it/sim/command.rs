//! The command, on configs of our own.

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox, snapshot};

pub(super) const CODES: &str = r#"LPGROUPS {
  MODELNET_GRP { repetitions="8"; nw-lp="4"; modelnet_fattree="4"; fattree_switch="2"; }
}
PARAMS {
  modelnet_order=("fattree");
  num_levels="2";
  switch_count="8";
  switch_radix="8";
  link_bandwidth="12.5";
  cn_bandwidth="12.5";
}
"#;

pub(super) fn sandbox() -> Sandbox {
    Sandbox::with_file("tree.conf", CODES)
}

pub(super) fn sim(sandbox: &Sandbox, line: &str) -> Ran {
    sandbox.flow(
        &["sim"]
            .into_iter()
            .chain(line.split(' '))
            .collect::<Vec<_>>(),
    )
}

#[test]
fn every_format_of_a_config_gives_the_same_bytes() {
    let sandbox = sandbox();
    let flat = "num_levels: 2\nswitch_count: 8\nswitch_radix: 8\nlink_bandwidth: 12.5\ncn_bandwidth: 12.5\n";
    let older = CODES
        .replace("LPGROUPS {\n", "")
        .replace("}\n}\nPARAMS", "}\nPARAMS")
        .replace("nw-lp", "server");
    let indented = |margin: &str| margin.to_owned() + &flat.replace('\n', &format!("\n{margin}"));
    let want = sim(&sandbox, "tree.conf -o json --seed 3").exited(0).stdout;
    for (name, text) in [
        ("flat.yaml", flat.to_owned()),
        ("flat.toml", flat.replace(": ", " = ")),
        (
            "sections.yml",
            format!(
                "LPGROUPS: {{MODELNET_GRP: {{nw-lp: 4}}}}\nPARAMS:\n{}",
                indented("  ")
            ),
        ),
        (
            "codes.yaml",
            format!(
                "schema_version: 1\ntopology:\n  fabric:\n    model: fattree\n    routing: {{algorithm: adaptive}}\n{}",
                indented("    ")
            ),
        ),
        ("older.conf", older),
        (
            "windows.conf",
            format!("\u{feff}/* a comment */{}", CODES.replace('\n', "\r\n")),
        ),
    ] {
        sandbox.write(name, text);
        let ran = sim(&sandbox, &format!("{name} -o json --seed 3")).exited(0);
        assert_eq!(
            (ran.stdout.as_str(), ran.stderr.as_str()),
            (want.as_str(), ""),
            "{name}"
        );
    }
}

#[test]
fn a_drained_run_delivers_every_message() {
    let report = sim(
        &sandbox(),
        "tree.conf -o json --messages 10 --payload 1K --traffic bisection",
    )
    .exited(0)
    .json();
    let found = ["terminals", "switches", "packets", "messages", "mean_hops"]
        .map(|key| report[key].clone());
    assert_eq!(
        Value::from(found.to_vec()),
        json!([32, [8, 4], 640, 320, 3.0])
    );
    let [mean, p99, max] =
        ["mean", "p99", "max"].map(|kind| report[format!("{kind}_latency_ns")].as_f64().unwrap());
    assert!(mean < p99 && p99 <= max && max < report["end_ns"].as_f64().unwrap());
}

#[test]
fn results_read_well() {
    let sandbox = sandbox();
    let lines = [
        "tree.conf --load 0.5",
        "tree.conf --traffic ring-allreduce --size 64M --sample-steps 4 --slow H_3=0.5",
        "tree.conf --sweep 0.5,1",
    ];
    snapshot(
        "sim_results",
        &lines
            .map(|line| {
                format!(
                    "$ flow sim {line}\n{}",
                    sim(&sandbox, line).exited(0).stdout
                )
            })
            .join("\n"),
    );
}

#[test]
fn mistakes_name_their_place_and_start_nothing() {
    let sandbox = sandbox();
    sandbox.write("large.conf", CODES.replace("count=\"8\"", "count=\"9\""));
    sandbox.write(
        "misspelt.yaml",
        "switch_radix: 8\nterminals: 32\ntaperin: 3\n",
    );
    sandbox.write("empty.conf", "");
    sandbox.write("flows.csv", "source,destination,bytes\n0,32,100\n");
    let lines = [
        "large.conf --dot out.dot",
        "misspelt.yaml",
        "empty.conf",
        "tree.conf --matrix flows.csv",
        "tree.conf --fail S_1_99",
        "tree.conf --tables nowhere",
        "tree.conf --arrival-ns -5",
        "tree.conf --traffic alltoall --payload 8",
        "tree.conf --sweep --csv no/such.csv",
        "tree.conf --dot tree.conf",
        "tree.conf --dot out.dot --ibsim ./out.dot",
    ];
    snapshot(
        "sim_mistakes",
        &lines
            .map(|line| {
                format!(
                    "$ flow sim {line}\n{}",
                    sim(&sandbox, line).exited(2).stderr
                )
            })
            .join("\n"),
    );
    assert!(!sandbox.path("out.dot").exists());
    assert_eq!(sandbox.read("tree.conf"), CODES);
}

#[test]
fn a_sweep_gives_each_load_the_result_of_its_own_run() {
    let sandbox = sandbox();
    let curve = sim(
        &sandbox,
        "tree.conf -o json --end-ns 20000 --sweep 0.2:1:0.4 --csv curve.csv --svg curve.svg",
    )
    .exited(0)
    .json();
    let alone = sim(&sandbox, "tree.conf -o json --end-ns 20000 --load 0.6")
        .exited(0)
        .json();
    assert_eq!(
        curve["points"][1]["mean_latency_ns"],
        alone["mean_latency_ns"]
    );
    let csv = sandbox.read("curve.csv");
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(
        rows.iter().map(|row| row[0]).collect::<Vec<_>>(),
        ["load", "0.2", "0.6", "1"]
    );
    assert_eq!(
        (rows[0][5], rows[2][5]),
        (
            "mean_latency_ns",
            alone["mean_latency_ns"].to_string().as_str()
        )
    );
    assert_eq!(sandbox.read("curve.svg").matches("<circle").count(), 3 * 3);
}

#[test]
fn a_fabric_that_is_cut_in_two_fails_with_its_results() {
    let ran = sim(
        &sandbox(),
        "tree.conf -o json --traffic allgather --size 32K --fail S_0_0",
    )
    .exited(1);
    ran.says("had no route");
    assert_eq!(ran.json()["collective"], Value::Null);
}

#[test]
fn ranks_are_placed_by_a_file() {
    let sandbox = sandbox();
    for (placement, hops) in [("0\n1\nH_2 # the last\n", 1.0), ("0, 4, 31", 3.0)] {
        sandbox.write("ranks.txt", placement);
        let report = sim(
            &sandbox,
            "tree.conf -o json --traffic alltoall --size 3K --placement ranks.txt",
        )
        .exited(0)
        .json();
        assert_eq!(
            (&report["collective"]["ranks"], &report["mean_hops"]),
            (&json!(3), &json!(hops))
        );
    }
}

#[test]
fn dump_topo_writes_the_graph_and_the_run_goes_on() {
    let sandbox = sandbox();
    sim(
        &sandbox,
        "tree.conf --set dump_topo=1 --set routing_folder=routes --set dot_file=tree",
    )
    .exited(0)
    .says("SIMULATED");
    assert!(
        sandbox
            .read("routes/tree.dot")
            .contains("\"S_0_7\" -> \"S_1_11\" [comment=\"P8->P8\"];")
    );
}

#[test]
fn the_step_gives_the_commands_result_from_files_beside_its_workflow() {
    let sandbox = Sandbox::with_file("site/tree.conf", CODES);
    sandbox.write("site/flows.txt", "0 31 4096\n");
    let with = "{config: tree.conf, fabric: {router_delay: 70}, traffic: {pattern: matrix, matrix: flows.txt}}";
    sandbox.write("site/w.yaml", format!("flow: 1\nname: w\nsteps:\n  sim: {{uses: sim.fattree, with: {with}, expect: [outputs.packets == 8]}}"));
    let ran = sandbox
        .flow(&["run", "site/w.yaml", "-o", "json"])
        .exited(0);
    let alone = sim(
        &sandbox,
        "site/tree.conf -o json --set router_delay=70 --matrix site/flows.txt",
    )
    .exited(0);
    assert_eq!(ran.step("sim")["outputs"], alone.json());
}

#[test]
fn the_step_is_checked_before_the_run_and_never_passes_without_a_result() {
    for (step, code, said) in [
        (
            "with: {fabric: {switch_radix: 7, terminals: 8}}",
            2,
            "must be even",
        ),
        (
            "with: {config: tree.conf, traffic: {size: 8}}",
            2,
            "does not apply",
        ),
        (
            "with: {config: tree.conf, traffic: {end_ns: 1}}",
            4,
            "before any packet arrived",
        ),
        (
            "with: {config: tree.conf, fabric: {failed: [H_0]}}",
            1,
            "had no route",
        ),
        (
            "with: {config: tree.conf, traffic: {end_ns: 1000000000000}}, timeout: 1s",
            4,
            "the simulation",
        ),
    ] {
        let sandbox = sandbox();
        sandbox.write(
            "w.yaml",
            format!("flow: 1\nname: w\nsteps:\n  sim: {{uses: sim.fattree, {step}}}"),
        );
        sandbox.flow(&["run", "w.yaml"]).exited(code).says(said);
    }
}

#[test]
fn a_run_in_which_nothing_arrives_is_an_error() {
    for line in [
        "tree.conf --end-ns 10",
        "tree.conf --end-ns 2000 --sweep 0.000001,0.5",
    ] {
        sim(&sandbox(), line).exited(4).says("nothing arrived");
    }
}

#[test]
fn files_past_their_limit_are_refused() {
    let sandbox = sandbox();
    let sparse = std::fs::File::create(sandbox.path("huge")).unwrap();
    sparse.set_len(1 << 30).unwrap();
    for (flags, limit) in [
        ("--matrix", "256 MiB"),
        ("--tables", "256 MiB"),
        ("--traffic alltoall --placement", "32 MiB"),
    ] {
        for file in ["huge", "/dev/zero"] {
            sim(&sandbox, &format!("tree.conf {flags} {file}"))
                .exited(2)
                .says(limit);
        }
    }
}

#[test]
fn a_write_that_fails_leaves_the_old_file() {
    for flags in ["--sweep 0.5 --csv", "--sweep 0.5 --svg", "--dot", "--ibsim"] {
        let sandbox = sandbox();
        sandbox.write("old", "yesterday's\n");
        let flow = sandbox.command(&[]);
        // With this limit every write to a file fails, as on a full disk.
        let script = format!("trap '' XFSZ; ulimit -f 0; exec \"$0\" sim tree.conf {flags} old");
        let mut limited = std::process::Command::new("sh");
        limited
            .args(["-c", &script])
            .arg(flow.get_program())
            .envs(
                flow.get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .current_dir(sandbox.path("."));
        Ran::from(limited.output().unwrap())
            .exited(4)
            .says("cannot write old");
        assert_eq!(sandbox.read("old"), "yesterday's\n");

        sim(&sandbox, &format!("tree.conf {flags} old")).exited(0);
        assert_ne!(sandbox.read("old"), "yesterday's\n");
    }
}
