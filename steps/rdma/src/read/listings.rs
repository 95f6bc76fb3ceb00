//! The tools that print a row for each device, port or GID: `ibv_devices`, `rdma link`, `show_gids`.

use flow_checks::text::json_documents;
use serde_json::Value;

use crate::port::{self, Gid, Port};

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// The devices' names.
pub(crate) fn ibv_devices(text: &str) -> Option<Vec<&str>> {
    let mut rows = text
        .lines()
        .map(words)
        .skip_while(|row| row[..] != ["device", "node", "GUID"]);
    rows.next()?;
    let is_device = |row: &Vec<&str>| row.len() == 2 && u64::from_str_radix(row[1], 16).is_ok();
    Some(rows.filter(is_device).map(|row| row[0]).collect())
}

pub(crate) fn rdma_link(text: &str) -> Option<Vec<Port>> {
    let documents = json_documents(text);
    let of_json = documents
        .iter()
        .filter_map(Value::as_array)
        .flatten()
        .filter_map(|link| {
            let number = u32::try_from(link["port"].as_u64()?).ok()?;
            let port = port(link["ifname"].as_str()?, number, |key| {
                link.get(key)
                    .map(|value| value.as_str().unwrap_or_default())
            })?;
            let lid = |key: &str| u32::try_from(link[key].as_u64()?).ok();
            Some(Port {
                lid: lid("lid"),
                sm_lid: lid("sm_lid"),
                ..port
            })
        });
    let of_text = text.lines().map(words).filter_map(|row| {
        let ["link", name, ..] = row[..] else {
            return None;
        };
        let (device, number) = name.split_once('/')?;
        port(device, number.parse().ok()?, |key| {
            row.iter().skip_while(|word| **word != key).nth(1).copied()
        })
    });
    let ports: Vec<Port> = of_json.chain(of_text).collect();
    (!ports.is_empty()).then_some(ports)
}

fn port<'a>(device: &str, number: u32, value: impl Fn(&str) -> Option<&'a str>) -> Option<Port> {
    let layer = match (value("subnet_prefix"), value("netdev")) {
        (Some(_), _) => "InfiniBand",
        (None, Some(_)) => "Ethernet",
        (None, None) => "Unknown",
    };
    Some(Port {
        device: device.to_owned(),
        number,
        state: Some(port::state(value("state")?)?),
        physical_state: value("physical_state").and_then(port::state),
        link_layer: port::link_layer(device, None, Some(layer)),
        lid: value("lid").and_then(port::lid),
        sm_lid: value("sm_lid").and_then(port::lid),
        ..Port::default()
    })
}

/// Ports of which only the GIDs are known. Cells may be empty, so each is recognised by its format.
pub(crate) fn show_gids(text: &str) -> Option<Vec<Port>> {
    let mut rows = text
        .lines()
        .map(words)
        .skip_while(|row| !row.starts_with(&["DEV", "PORT", "INDEX", "GID"]));
    rows.next()?;
    let mut ports: Vec<Port> = Vec::new();
    for row in rows {
        let [device, number, index, address, ref rest @ ..] = row[..] else {
            continue;
        };
        let (Ok(number), Ok(index)) = (number.parse(), index.parse()) else {
            continue;
        };
        if ports
            .last()
            .is_none_or(|last| (last.device.as_str(), last.number) != (device, number))
        {
            ports.push(Port {
                device: device.to_owned(),
                number,
                ..Port::default()
            });
        }
        let has_netdev = rest.last().is_some_and(|last| !["v1", "v2"].contains(last));
        ports.last_mut()?.gids.insert(
            index,
            Gid {
                address: port::gid_address(address),
                roce_v2: rest.contains(&"v2"),
                has_netdev,
            },
        );
    }
    Some(ports)
}
