//! Which ports of a listing are rails, in the formats of all five tools.

use flow_engine::Status::{self, Fail, Pass, Warn};

use super::inspect;

/// A card with so many devices: its part number, and their rate, which is 0 if they are down.
#[derive(Clone, Copy)]
struct Card {
    devices: usize,
    part: u32,
    gbps: u32,
    is_ethernet: bool,
}

const fn nic(part: u32, gbps: u32) -> Card {
    Card {
        devices: 1,
        part,
        gbps,
        is_ethernet: false,
    }
}

const fn ethernet(part: u32, gbps: u32) -> Card {
    Card {
        is_ethernet: true,
        ..nic(part, gbps)
    }
}

/// So many of each card.
type Cards<'a> = &'a [(usize, Card)];

const BRIDGE: Card = Card {
    devices: 4,
    ..nic(4129, 100)
};

const TOOLS: [&str; 5] = ["ibstat", "ibstatus", "ibv_devinfo", "rdma link", "sysfs"];

/// What `tool` prints of so many of each card. The devices are `mlx5_0` and so on.
fn listing(tool: &str, cards: Cards) -> String {
    let cards = cards
        .iter()
        .flat_map(|(count, card)| std::iter::repeat_n(*card, *count));
    let devices = (1..)
        .zip(cards)
        .flat_map(|(guid, card)| (0..card.devices).map(move |function| (guid, card, function)));
    let block = |(number, (guid, card, function)): (usize, (u64, Card, usize))| {
        let Card { part, gbps, .. } = card;
        let (name, guid) = (format!("mlx5_{number}"), guid << 8);
        let (state, physical, rate) = if gbps > 0 {
            ("ACTIVE", "LinkUp", gbps)
        } else {
            ("DOWN", "Disabled", 10)
        };
        let (lid, manager, lanes) = if card.devices == 4 {
            (1 + function, 1, 2)
        } else {
            (200 + number, 77, 4)
        };
        let layer = if card.is_ethernet {
            "Ethernet"
        } else {
            "InfiniBand"
        };
        match tool {
            "ibstat" => format!(
                "CA '{name}'\n\tCA type: MT{part}\n\tSystem image GUID: {guid:#018x}\n\tPort 1:\n\t\tState: {state}\n\t\tPhysical state: {physical}\n\t\tRate: {rate}\n\t\tLink layer: {layer}\n"
            ),
            "ibstatus" => format!(
                "Infiniband device '{name}' port 1 status:\n\tbase lid:\t {lid:#x}\n\tsm lid:\t\t {manager:#x}\n\tstate:\t\t 4: {state}\n\trate:\t\t {rate} Gb/sec ({lanes}X HDR)\n\tlink_layer:\t {layer}\n\n"
            ),
            "ibv_devinfo" => format!(
                "hca_id:\t{name}\n\tsys_image_guid:\t0000:0000:0000:{guid:04x}\n\tvendor_part_id:\t{part}\n\t\tport:\t1\n\t\t\tstate:\tPORT_{state} (4)\n\t\t\tlink_layer:\t{layer}\n"
            ),
            "rdma link" if card.is_ethernet => {
                format!("link {name}/1 state {state} netdev eth{number}\n")
            }
            "rdma link" => format!(
                "link {name}/1 subnet_prefix fe80:0000:0000:0000 lid {lid} sm_lid {manager} lmc 0 state {state}\n"
            ),
            _ => format!(
                "{name}/hca_type:MT{part}\n{name}/sys_image_guid:{guid:x}\n{name}/ports/1/state:4: {state}\n{name}/ports/1/rate:{rate} Gb/sec\n{name}/ports/1/link_layer:{layer}\n"
            ),
        }
    };
    devices.enumerate().map(block).collect()
}

/// The status, and the numbers of the devices that are named.
fn judged(text: &str, rails: Option<usize>) -> (Status, Vec<usize>) {
    let reading = inspect(text, rails).unwrap();
    let devices = reading
        .findings
        .iter()
        .filter_map(|finding| finding.device.as_deref());
    let mut numbers: Vec<usize> = devices
        .map(|name| name["mlx5_".len()..].parse().unwrap())
        .collect();
    numbers.sort_unstable();
    (reading.status, numbers)
}

#[test]
fn the_ports_that_manage_nvlink_are_no_rails_in_any_listing() {
    for tool in TOOLS {
        for rail in [nic(4129, 400), nic(4131, 800), ethernet(4131, 400)] {
            for (dead, rails) in [0, 1, 4, 8]
                .into_iter()
                .flat_map(|dead| [(dead, None), (dead, Some(8))])
            {
                let text = listing(
                    tool,
                    &[
                        (dead, Card { gbps: 0, ..rail }),
                        (1, BRIDGE),
                        (8 - dead, rail),
                    ],
                );
                let status = if dead == 0 { Pass } else { Fail };
                assert_eq!(
                    judged(&text, rails),
                    (status, (0..dead).collect()),
                    "{rails:?}\n{text}"
                );
            }
        }
        let one_gone = listing(tool, &[(7, nic(4129, 400)), (1, BRIDGE)]);
        assert_eq!(judged(&one_gone, None), (Fail, Vec::new()), "{tool}");
    }
}

#[test]
fn management_ports_alone_are_no_pass() {
    let by_board = "mlx5_0/board_id:NVD0000000079\nmlx5_0/ports/1/state:4: ACTIVE\n".to_owned();
    for text in ["ibstat", "ibstatus", "ibv_devinfo", "sysfs"]
        .map(|tool| listing(tool, &[(1, BRIDGE)]))
        .iter()
        .chain([&by_board])
    {
        assert_eq!(
            (judged(text, None).0, judged(text, Some(4)).0),
            (Warn, Fail),
            "{text}"
        );
    }
}

#[test]
fn four_cards_at_100_gbps_are_rails() {
    for tool in TOOLS {
        let text = listing(tool, &[(4, nic(4129, 100))]);
        assert_eq!(judged(&text, Some(4)), (Pass, Vec::new()), "{tool}");
    }
}

#[test]
fn slow_or_dead_rails_fail_however_many_they_are() {
    let storage = (2, nic(4123, 200));
    let cases: [(Cards, Status, usize); 10] = [
        (&[(6, nic(4129, 200)), (2, nic(4129, 400))], Fail, 6),
        (&[(8, nic(4129, 10))], Fail, 8),
        (&[(8, nic(4129, 50))], Warn, 8),
        (&[(8, nic(4129, 0)), storage], Fail, 8),
        (&[(8, ethernet(4129, 0)), (2, ethernet(4125, 100))], Fail, 8),
        (
            &[(7, nic(4129, 0)), (1, nic(4129, 400)), (4, storage.1)],
            Fail,
            7,
        ),
        (&[(1, nic(4129, 0)), (7, nic(4129, 200)), storage], Fail, 1),
        (&[(8, nic(4129, 200)), (2, nic(4129, 400))], Pass, 0),
        (&[(16, nic(4126, 0)), (2, nic(4129, 400))], Pass, 0),
        (&[(4, ethernet(4117, 0)), (2, nic(4123, 100))], Pass, 0),
    ];
    for (cards, status, named) in cases {
        let text = listing("ibstat", cards);
        assert_eq!(
            judged(&text, None),
            (status, (0..named).collect()),
            "{text}"
        );
    }
}
