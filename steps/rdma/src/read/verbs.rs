//! `ibstat`, `ibstatus` and `ibv_devinfo`: a block for each device, and within it one for each port.

use std::collections::HashMap;

use flow_checks::text::number;

use crate::port::{self, Gid, Port};

type Values<'a> = HashMap<&'a str, &'a str>;

/// One port's values, and those of its device.
struct Block<'a> {
    device: &'a str,
    /// `None` if the text ends before the device's first port.
    number: Option<u32>,
    values: Values<'a>,
}

/// Splits `text` at the lines that `device` and `port` recognise. Indentation is ignored.
fn blocks<'a>(
    text: &'a str,
    device: impl Fn(&'a str) -> Option<&'a str>,
    port: impl Fn(&str) -> Option<u32>,
) -> Vec<Block<'a>> {
    let mut blocks: Vec<Block> = Vec::new();
    let mut shared = Values::new();
    for line in text.lines().map(str::trim) {
        if let Some(device) = device(line) {
            blocks.push(Block {
                device,
                number: None,
                values: Values::new(),
            });
        }
        let Some(last) = blocks.last_mut() else {
            continue;
        };
        match (port(line), last.number) {
            (Some(number), None) => {
                last.number = Some(number);
                shared.clone_from(&last.values);
            }
            (Some(number), Some(_)) => {
                let device = last.device;
                blocks.push(Block {
                    device,
                    number: Some(number),
                    values: shared.clone(),
                });
            }
            (None, _) => last
                .values
                .extend(line.split_once(':').map(|(key, value)| (key, value.trim()))),
        }
    }
    blocks
}

impl Block<'_> {
    fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter()
            .find_map(|key| self.values.get(key).copied())
            .filter(|value| !value.is_empty())
    }

    fn port(&self) -> Port {
        let lanes = || self.get(&["active_width"]).and_then(number::<f64>);
        Port {
            device: self.device.to_owned(),
            number: self.number.unwrap_or(1),
            state: self.get(&["State", "state"]).and_then(port::state),
            physical_state: self
                .get(&["Physical state", "phys_state", "phys state"])
                .and_then(port::state),
            gbps: self
                .get(&["Rate", "rate"])
                .and_then(number)
                .or_else(|| Some(lanes()? * number::<f64>(self.get(&["active_speed"])?)?)),
            link_layer: port::link_layer(
                self.device,
                self.get(&["vendor_id"]),
                self.get(&["Link layer", "link_layer"]),
            ),
            model: self.get(&["CA type", "vendor_part_id"]).map(str::to_owned),
            firmware: self.get(&["Firmware version", "fw_ver"]).map(str::to_owned),
            guid: self.get(&["Node GUID", "node_guid"]).and_then(port::guid),
            system_guid: self
                .get(&["System image GUID", "sys_image_guid"])
                .and_then(port::guid),
            board: self.get(&["board_id"]).map(str::to_owned),
            lanes: (self.get(&["rate"]).and_then(port::lanes))
                .or_else(|| number(self.get(&["active_width"])?)),
            lid: self
                .get(&["Base lid", "base lid", "port_lid"])
                .and_then(port::lid),
            sm_lid: self
                .get(&["SM lid", "sm lid", "sm_lid"])
                .and_then(port::lid),
            mtu: self.get(&["active_mtu"]).and_then(number),
            gids: self
                .values
                .iter()
                .filter_map(|(key, value)| gid(key, value))
                .collect(),
            ..Port::default()
        }
    }
}

fn gid(key: &str, value: &str) -> Option<(u32, Gid)> {
    let (address, kind) = value.split_once(", ").unwrap_or((value, ""));
    Some((
        number(key.strip_prefix("GID[")?)?,
        Gid {
            address: port::gid_address(address),
            roce_v2: kind == "RoCE v2",
            has_netdev: false,
        },
    ))
}

fn ports(blocks: &[Block]) -> Option<Vec<Port>> {
    (!blocks.is_empty()).then(|| blocks.iter().map(Block::port).collect())
}

pub(crate) fn ibstat(text: &str) -> Option<Vec<Port>> {
    let port = |line: &str| line.strip_prefix("Port ")?.strip_suffix(':')?.parse().ok();
    ports(&blocks(
        text,
        |line| {
            Some(
                line.strip_prefix("CA '")
                    .or(line.strip_prefix("CA: '"))?
                    .trim_end_matches('\''),
            )
        },
        port,
    ))
}

pub(crate) fn ibstatus(text: &str) -> Option<Vec<Port>> {
    let port = |line: &str| number(line.split_once("' port ")?.1);
    ports(&blocks(
        text,
        |line| line.strip_prefix("Infiniband device '")?.split('\'').next(),
        port,
    ))
}

pub(crate) fn devinfo(text: &str) -> Option<Vec<Port>> {
    let listed = ports(&blocks(
        text,
        |line| Some(line.strip_prefix("hca_id:")?.trim()),
        |line| number(line.strip_prefix("port:")?),
    ));
    listed.or_else(|| {
        text.lines()
            .any(|line| line.trim() == "No IB devices found")
            .then(Vec::new)
    })
}
