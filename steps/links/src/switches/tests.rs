use flow_engine::Source;

use super::*;

#[test]
fn the_first_version_of_the_file_opens() {
    let text = include_str!("../../fixtures/switches-1.yaml");
    let cabling = flow_cabling::read(&Source::new("switches.yaml", text)).unwrap();
    let leaves = from_cabling(&cabling, &[]);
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
