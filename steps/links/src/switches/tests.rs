use flow_engine::Source;

use super::*;

fn read(name: &str, text: &str) -> Result<Leaves, String> {
    from_file(&Source::new(name, text), &[]).map_err(|problem| problem.message)
}

#[test]
fn the_first_version_of_the_file_opens() {
    let leaves = read(
        "switches.yaml",
        include_str!("../../fixtures/switches-1.yaml"),
    )
    .unwrap();
    let switches = Switches::new(&leaves);
    let leaf = |node, device| {
        switches
            .leaf(node, Some(device))
            .and_then(|leaf| switches.name(leaf))
    };
    assert_eq!(leaf("gpu02", "mlx5_7"), Some("row1-leaf1"));
    assert_eq!(leaf("gpu05", "mlx5_0"), Some("row1-rail0"));
    assert_eq!(leaf("gpu05", "mlx5_1"), None);
}

#[test]
fn only_the_leaves_of_a_slurm_topology_are_read() {
    let text = "# SwitchName=old Nodes=a9\nswitchname=s0 nodes=a[0-1]\nSwitchName=top Level=1 Nodes=a[0-1] Switches=s0\n";
    let leaves = read("topology.conf", text).unwrap();
    assert_eq!(
        leaves.into_iter().collect::<Vec<_>>(),
        [("s0".to_owned(), vec!["a0".to_owned(), "a1".to_owned()])]
    );
}

#[test]
fn a_node_on_two_leaves_is_refused() {
    let error = read(
        "s.yaml",
        "switches: 1\nleaves:\n  a: [n1]\n  b: ['n[1-2]']\n",
    )
    .unwrap_err();
    assert!(
        error.contains("s.yaml:4") && error.contains("`n1` already hangs on `a`"),
        "{error}"
    );
}
