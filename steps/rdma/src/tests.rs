//! Saved listings of ports, written from each tool's documented format.

mod rails;

use std::collections::BTreeMap;

use flow_engine::Status::{Error, Fail, Pass, Warn};
use serde_json::json;

use crate::counters;
use crate::read::sysfs;

/// So many ports of a model, state, rate and link layer.
type Ports<'a> = (usize, &'a str, &'a str, u32, &'a str);

const RAILS: Ports = (8, "MT4129", "Active", 400, "InfiniBand");

fn ibstat(groups: &[Ports]) -> String {
    let ports = groups
        .iter()
        .flat_map(|group| std::iter::repeat_n(group, group.0));
    let block = |(number, (_, model, state, rate, layer)): (usize, &Ports)| {
        format!(
            "CA 'mlx5_{number}'\n\tCA type: {model}\n\tPort 1:\n\t\tState: {state}\n\t\tRate: {rate}\n\t\tLink layer: {layer}\n"
        )
    };
    ports.enumerate().map(block).collect()
}

#[test]
fn a_dead_rail_fails_and_a_spare_port_does_not() {
    let seven = (7, RAILS.1, RAILS.2, RAILS.3, RAILS.4);
    let cases: [(&[Ports], _, _, &[&str]); 7] = [
        (
            &[RAILS, (3, "MT4125", "Down", 40, "Ethernet")],
            None,
            Pass,
            &[],
        ),
        (
            &[RAILS, (2, "MT4129", "Down", 10, "InfiniBand")],
            None,
            Pass,
            &[],
        ),
        (
            &[
                seven,
                (1, "MT4129", "Down", 10, "InfiniBand"),
                (1, "MT4125", "Down", 40, "Ethernet"),
            ],
            None,
            Fail,
            &["mlx5_7"],
        ),
        (
            &[seven, (1, "MT4129", "Active", 200, "InfiniBand")],
            None,
            Fail,
            &["mlx5_7"],
        ),
        (&[seven], None, Fail, &[]),
        (&[RAILS], Some(16), Fail, &[]),
        (
            &[
                (1, "MT4125", "Active", 100, "Ethernet"),
                (2, "MT4129", "Down", 10, "InfiniBand"),
            ],
            None,
            Fail,
            &["mlx5_1", "mlx5_2"],
        ),
    ];
    for (groups, rails, status, named) in cases {
        let reading = inspect(&ibstat(groups), rails).unwrap();
        let devices: Vec<&str> = reading
            .findings
            .iter()
            .filter_map(|finding| finding.device.as_deref())
            .collect();
        assert_eq!(
            (reading.status, &devices[..]),
            (status, named),
            "{groups:?}"
        );
    }
}

#[test]
fn a_list_that_is_not_whole_never_passes() {
    let whole = ibstat(&[RAILS]);
    assert_eq!(
        inspect(
            &format!("{whole}ibpanic: [7] main: stat of IB device 'mlx5_8' failed"),
            None
        )
        .unwrap()
        .status,
        Fail
    );
    assert_eq!(
        inspect(&format!("{whole}CA 'mlx5_8'\n\tCA type: MT4129\n"), None)
            .unwrap()
            .status,
        Error
    );
}

#[test]
fn efa_is_known_by_its_vendor_whatever_its_link_layer() {
    let text = "hca_id:\trdmap16s27\n\tvendor_id:\t0x1d0f\n\t\tport:\t1\n\t\t\tstate:\tPORT_ACTIVE (4)\n\t\t\tlink_layer:\tInfiniBand\n\t\t\tactive_width:\t4X (2)\n\t\t\tactive_speed:\t25.0 Gbps (32)\n";
    let reading = inspect(text, None).unwrap();
    assert_eq!(
        (reading.status, &reading.facts["active"]),
        (Pass, &json!({"EFA 100": 1}))
    );
}

#[test]
fn the_best_gid_is_roce_v2_on_ipv4_then_global_then_link_local() {
    let gids = [
        ("fe80::1", "RoCE v2"),
        ("::ffff:10.0.0.1", "IB/RoCE v1"),
        ("2001:db8::1", "RoCE v2"),
        ("::ffff:10.0.0.1", "RoCE v2"),
        ("::ffff:10.0.0.2", "RoCE v2"),
    ];
    let lines = |(index, (address, kind)): (usize, &(&str, &str))| {
        format!("a/ports/1/gids/{index}:{address}\na/ports/1/gid_attrs/types/{index}:{kind}\n")
    };
    for (known, best) in [(2, 0), (3, 2), (5, 3)] {
        let text: String = gids[..known].iter().enumerate().map(lines).collect();
        assert_eq!(sysfs::read(&text).unwrap()[0].best_gid(), Some(best));
    }
}

#[test]
fn counters_are_judged_by_their_rise() {
    for (name, then, now, want) in [
        ("link_downed", 3, 3, None),
        ("link_downed", 3, 4, Some(Fail)),
        ("symbol_error", 0, 10, Some(Warn)),
        ("symbol_error", 0, 11, Some(Fail)),
        ("symbol_error", 50, 0, None),
        ("packet_seq_err", 0, 500, Some(Warn)),
        ("retrans_timeout_events", 7, 7, None),
        ("retrans_timeout_events", 7, 8, Some(Warn)),
        ("unresponsive_remote_events", 0, 1, Some(Warn)),
    ] {
        let ports = sysfs::read(&format!("a/ports/1/counters/{name}:{now}")).unwrap();
        let before = BTreeMap::from([(format!("a/{name}"), then)]);
        let mut assessment = flow_checks::Assessment::default();
        let finding = counters::rise(&ports[0], &before, 10, &mut assessment);
        assert_eq!(
            finding.map(|found| found.status),
            want,
            "{name} {then} {now}"
        );
        let mut statuses = assessment.into_parts().1.map(|figure| figure.status);
        assert_eq!(statuses.find(|status| *status != Pass), want, "{name}");
    }
    let stuck = inspect(
        "a/ports/1/state:4: ACTIVE\na/ports/1/counters/link_downed:255",
        None,
    )
    .unwrap();
    assert!(stuck.status == Warn && stuck.findings[0].summary.contains("no rise can show"));
}

fn inspect(text: &str, rails: Option<usize>) -> Option<flow_checks::Reading> {
    crate::inspect(text, rails).next()
}
