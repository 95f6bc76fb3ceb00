//! A user's own threshold is a hard limit, and one that nothing would use is refused.

use crate::links::{cluster, cluster_of, rehearse, slow_nic};

#[test]
fn a_pass_mark_is_a_hard_limit_unless_a_warning_mark_comes_with_it() {
    // One NIC carries about 340 Gb/s, which is only a warning under the default thresholds.
    let nodes = cluster(3, &slow_nic(1, 0.87));
    for (test, pass, warn) in [
        ("tcp", "tcp_pass=50", "tcp_warn=10"),
        ("tcp", "latency_pass=0.01", "latency_warn=1"),
        ("rdma", "rdma_pass=0.9", "rdma_warn=0.8"),
        ("rdma", "rdma_pass_gbps=360", "rdma_warn_gbps=300"),
        ("rdma", "all_pass_gbps=2880", "all_warn_gbps=2400"),
    ] {
        let tests = format!("tests=[{test}]");
        rehearse("net-bandwidth", &nodes, &[&tests, pass]).exited(1);
        let ran = rehearse("net-bandwidth", &nodes, &[&tests, pass, warn]).exited(0);
        assert_eq!(ran.json()["status"], "warn", "{pass}");
    }
}

#[test]
fn a_threshold_that_nothing_would_use_refuses_the_run() {
    let nodes = cluster(2, "");
    let refused = |playbook, settings: &[&str], name: &str| {
        rehearse(playbook, &nodes, settings)
            .exited(2)
            .says(&format!("`{name}`"));
    };
    for playbook in ["net-bandwidth", "networking", "all"] {
        for (other_test, names) in [
            (
                "tests=[rdma]",
                "tcp_pass tcp_warn latency_pass latency_warn tcp_outlier",
            ),
            (
                "tests=[tcp]",
                "rdma_pass rdma_warn rdma_outlier rdma_pass_gbps rdma_warn_gbps all_pass_gbps all_warn_gbps",
            ),
        ] {
            for name in names.split(' ') {
                refused(playbook, &[other_test, &format!("{name}=0.5")], name);
            }
        }
    }
    refused("net-bandwidth", &["tests=[tcp]", "gbps=800"], "gbps");
    refused(
        "net-checks",
        &["skip=[error_counters]", "max_errors=0"],
        "max_errors",
    );
    let replaced = ["rdma_pass=0.99", "rdma_pass_gbps=100", "all_pass_gbps=800"];
    refused("net-bandwidth", &replaced, "pass_share");
}

#[test]
fn a_rate_that_efa_cannot_show_is_held_against_the_type() {
    let nodes = cluster_of("p5en.48xlarge", 2, "");
    rehearse("net-checks", &nodes, &["gbps=200"]).exited(0);
    rehearse("net-checks", &nodes, &["gbps=400"]).exited(1);
}
