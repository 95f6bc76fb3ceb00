use super::*;

const DISCOVERED: &str = r#"# Topology file: generated on Thu Jan  1 00:00:00 2026

switchguid=0xa1(a1)
Switch	65 "S-00000000000000a1"		# "MF0;leaf-a:MQM9700/U1" enhanced port 0 lid 1 lmc 0
[1]	"H-00000000000000c1"[1](c2) 		# "gpu01 mlx5_0" lid 5 4xNDR
[33]	"S-00000000000000b1"[7]		# "MF0;spine:MQM9700/U1" lid 2 2xHDR
[65]	"H-00000000000000d1"[1](d1) 		# "Mellanox Technologies Aggregation Node" lid 9 4xNDR

switchguid=0xb1(b1)
Switch	65 "S-00000000000000b1"		# "MF0;spine:MQM9700/U1" enhanced port 0 lid 2 lmc 0
[7]	"S-00000000000000a1"[33]		# "MF0;leaf-a:MQM9700/U1" lid 1 2xHDR

caguid=0xd1
Ca	1 "H-00000000000000d1"		# "Mellanox Technologies Aggregation Node"
[1](d1) 	"S-00000000000000a1"[65]		# lid 9 lmc 0 "MF0;leaf-a:MQM9700/U1" lid 1 4xNDR

caguid=0xc1
Ca	1 "H-00000000000000c1"		# "gpu01 mlx5_0"
[1](c2) 	"S-00000000000000a1"[1]		# lid 5 lmc 0 "MF0;leaf-a:MQM9700/U1" lid 1 4xNDR
"#;

fn read_text(name: &str, text: &str) -> Result<Cabling, String> {
    read(&Source::new(name, text)).map_err(|mistakes| mistakes.to_string())
}

#[test]
fn ibnetdiscover_gives_each_cable_once_with_its_ports_and_speed() {
    let cabling = read_text("fabric.txt", DISCOVERED).unwrap();
    assert_eq!(cabling.cut_off, None);
    let ([nic], [trunk]) = (&cabling.host_cables[..], &cabling.trunks[..]) else {
        panic!("{cabling:?}")
    };
    assert_eq!(
        (nic.name(), nic.guid, nic.port_guid, nic.switch.as_str()),
        ("gpu01/mlx5_0".to_owned(), Some(0xc1), Some(0xc2), "leaf-a")
    );
    assert_eq!(
        (trunk.from_port, trunk.to.as_str(), trunk.to_port),
        (Some(33), "spine", Some(7))
    );
    assert_eq!(trunk.link.as_deref().and_then(gbps), Some(100.0));
}

#[test]
fn a_cut_anywhere_in_the_cables_is_noticed() {
    let first = DISCOVERED.find("[1]").unwrap() + 1;
    let last = DISCOVERED.rfind("[1]").unwrap() + 2;
    for end in first..=last {
        let cabling = ibnetdiscover::parse(&DISCOVERED[..end]);
        assert!(cabling.cut_off.is_some(), "{}", &DISCOVERED[..end]);
    }
}

#[test]
fn a_slurm_topology_gives_leaves_and_the_switches_above_them() {
    let text = "# SwitchName=old Nodes=a9\nswitchname=s0 \\\n nodes=a[0-1]\nSwitchName=top Level=1 Nodes=a[0-1] Switches=s0\n";
    let cabling = read_text("topology.conf", text).unwrap();
    assert_eq!(
        Vec::from_iter(cabling.leaves()),
        [("s0".to_owned(), vec!["a0".to_owned(), "a1".to_owned()])]
    );
    assert_eq!((cabling.trunks.len(), cabling.cut_off), (1, None));

    let cut = read_text("topology.conf", "SwitchName=top Switches=s0\n").unwrap();
    assert!(cut.cut_off.unwrap().1.contains("which no line describes"));
}

#[test]
fn a_node_on_two_leaves_is_refused() {
    let text = "switches: 1\nleaves:\n  a: [n1]\n  b: ['n[1-2]']\n";
    let error = read_text("s.yaml", text).unwrap_err();
    assert!(
        error.contains("s.yaml:4") && error.contains("`n1` already hangs on `a`"),
        "{error}"
    );
}
