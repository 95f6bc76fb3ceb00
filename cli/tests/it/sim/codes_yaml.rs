//! Configs in CODES's own YAML, each beside the `.conf` file that it stands for.

use super::command::{sandbox, sim};

const GROUPS: &str = "schema_version: 1
topology:
  format: groups
  params:
    modelnet_order: [fattree]
    num_levels: 2
    switch_count: 8
    switch_radix: 8
    link_bandwidth: 12.5
    cn_bandwidth: 12.5
  groups:
    MODELNET_GRP:
      repetitions: 8
      lps: { nw-lp: 4, modelnet_fattree: 4, fattree_switch: 2 }
";

const PARAMETRIC: &str = "schema_version: 1
components:
  host: { model: nw-lp }
topology:
  format: parametric
  hosts: { component: host }
  fabric:
    model: fattree
    shape: { num_levels: 2, switch_count: 8, switch_radix: 8 }
    link_bandwidth: 100Gbps
    links:
      cn: { bandwidth: 12.5GBps, vc_size: 4KiB }
";

const WORKLOAD: &str =
    "workload: { type: synthetic, traffic: bisection, payload_size: 2KiB, arrival_time: 0.5us }";
const AS_FLAGS: &str = "--traffic bisection --payload 2K --arrival-ns 500";

fn with_host(keys: &str) -> String {
    PARAMETRIC.replace("model: nw-lp", &format!("model: nw-lp, {keys}"))
}

fn with_job(ranks: u32) -> String {
    format!(
        "{PARAMETRIC}jobs:\n  - {{ id: a, ranks: {ranks}, placement: {{ policy: contiguous }}, {WORKLOAD} }}\n"
    )
}

#[test]
fn each_gives_the_result_of_its_twin() {
    let sandbox = sandbox();
    sandbox.write(
        "site/base.yaml",
        format!("{GROUPS}simulation: {{ end_time: 9us }}"),
    );
    for (text, flags) in [
        (GROUPS.to_owned(), "--seed 0"),
        (GROUPS.replace("nw-lp: 4", "nw-lp: 12"), "--set nw-lp=12"),
        (
            GROUPS
                .replace("t_fattree:", "t_fattree@a:")
                .replace("params:", "params:\n    router_delay@a: 7"),
            "--set router_delay=7",
        ),
        (PARAMETRIC.to_owned(), "--seed 0"),
        (
            format!("{PARAMETRIC}simulation: {{ end_time: 6us }}"),
            "--end-ns 6000",
        ),
        (with_host("router_delay: 0.09us"), "--set router_delay=90"),
        (with_host(WORKLOAD), AS_FLAGS),
        (with_job(32), AS_FLAGS),
        (
            "schema_version: 1\ninclude: base.yaml\nsimulation: { end_time: 6us }".to_owned(),
            "--end-ns 6000",
        ),
    ] {
        sandbox.write("site/codes.yaml", &text);
        let ran = sim(&sandbox, "site/codes.yaml -o json").exited(0);
        let twin = sim(&sandbox, &format!("tree.conf -o json {flags}")).exited(0);
        assert_eq!(
            (ran.json(), ran.stderr.as_str()),
            (twin.json(), ""),
            "{text}"
        );
    }
}

#[test]
fn flags_and_the_steps_keys_come_before_the_configs_workload() {
    let sandbox = sandbox();
    sandbox.write("codes.yaml", with_host(WORKLOAD));
    let report = sim(
        &sandbox,
        "codes.yaml -o json --traffic uniform --payload 512",
    )
    .json();
    assert_eq!(report["traffic"], "uniform");
    assert_eq!(report["packets"], report["messages"]);
    for (traffic, want) in [("{}", "bisection"), ("{pattern: uniform}", "uniform")] {
        let step =
            format!("{{uses: sim.fattree, with: {{config: codes.yaml, traffic: {traffic}}}}}");
        sandbox.write("w.yaml", format!("flow: 1\nname: w\nsteps:\n  sim: {step}"));
        let ran = sandbox.flow(&["run", "w.yaml", "-o", "json"]).exited(0);
        assert_eq!(ran.step("sim")["outputs"]["traffic"], want);
    }
}

#[test]
fn what_cannot_be_simulated_is_refused_at_its_line() {
    let sandbox = sandbox();
    for (text, line, cause) in [
        (
            GROUPS.replace("switch: 2", "switch: 3"),
            14,
            "levels times rails",
        ),
        (
            GROUPS.replace("[fattree]", "[torus]"),
            5,
            "no other network",
        ),
        (
            GROUPS.replace("version: 1", "version: 2"),
            1,
            "`schema_version` 1",
        ),
        (
            PARAMETRIC.replace("100Gbps", "100ms"),
            10,
            "its unit is not known",
        ),
        (with_job(16), 14, "all 32 servers"),
        (
            "topology: { format: flat, nodes: 4 }".to_owned(),
            1,
            "only a fat tree",
        ),
        (
            "schema_version: 1\ninclude: none.yaml".to_owned(),
            2,
            "cannot read none.yaml",
        ),
    ] {
        sandbox.write("codes.yaml", text);
        let ran = sim(&sandbox, "codes.yaml").exited(2);
        ran.says(&format!("codes.yaml:{line}:")).says(cause);
    }
}
