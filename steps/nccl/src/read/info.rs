//! Reads what follows `NCCL INFO`. Nearly all of a large log passes through here.

use super::scan::{find_word, leading_number, split_at_mark, split_number};
use crate::facts::{Channel, Domains, Facts, Layer, Line, Port, RankPlace, Via, note};

/// Records one message. `seat` is where it was printed.
pub(super) fn read(facts: &mut Facts, line: Line<'_>, seat: RankPlace, message: &str) {
    match message.as_bytes() {
        [b'C', b'h', ..] | [b'R', b'i', b'n', b'g', b' ', ..] => {
            if let Some(channel) = channel(message) {
                facts.add_channel(line, seat.host, &channel);
            }
        }
        [b'C', b'o', b'l', ..] if message.contains("via COLLNET") => {
            note(&mut facts.network.collnet, line);
        }
        [b'C', b'o', b'n', ..] if message.starts_with("Connected ") => {
            facts.network.connected = true;
            if message.starts_with("Connected NVLS") {
                note(&mut facts.network.nvls, line);
            }
        }
        [b'c', b'o', b'm', b'm', b' ', ..] | [b'n', b'c', b'c', b'l', b'C', ..] => {
            communicator(facts, line, seat, message);
        }
        [b'N', b'E', b'T', b'/', ..] => network(facts, line, seat, &message[4..]),
        [b'N', b'V', b'L', b'S', ..] => nvls(facts, line, message),
        [b'N', b'C', b'C', b'L', b'_', ..] => setting(facts, line, message),
        [b'U', ..] if message.trim_end() == "Using network Socket" => {
            note(&mut facts.network.host(seat.host).chose_socket, line);
        }
        [b'M', ..] if message.starts_with("MNNVL 1 ") => note(&mut facts.network.mnnvl, line),
        [b'M', ..] | [b'T', b'O', b'P', b'O', ..] => virtual_device(facts, seat, message),
        [b'F', ..] if message.starts_with("Failed to bind NVLink SHARP") => {
            note(&mut facts.network.nvls_broken, line);
        }
        [b'F', ..] if message.starts_with("Failed to open libibverbs") => {
            note(&mut facts.network.host(seat.host).no_verbs_library, line);
        }
        [b'N' | b'R', b'C', b'C', b'L', b' ', ..] if message[5..].starts_with("version") => {
            facts.set_version(&message[12..]);
        }
        [b'0'..=b'9', ..] => channel_counts(facts, line, message),
        _ => {}
    }
}

/// `Channel 00/0 : 3[3] -> 8[0] [send] via NET/AWS Libfabric/1(2)/GDRDMA/Shared`
fn channel(message: &str) -> Option<Channel<'_>> {
    let (name, rest) = split_at_mark(message, b':')?;
    let (ends, via) = rest.split_at(find_word(rest, *b"via ")?);
    let via = &via[4..];
    let via = match split_at_mark(via, b'/') {
        Some(("NET", path)) => {
            let (name, device) = split_at_mark(path, b'/')?;
            let (device, flags) = split_number(device)?;
            Via::Net {
                name,
                device,
                gpudirect: split_at_mark(flags, b'/')
                    .is_some_and(|(_, flags)| flags.starts_with("GDRDMA")),
            }
        }
        Some(("COLLNET", _)) => Via::CollNet,
        Some(("P2P", kind)) if kind.starts_with("MNNVL") => Via::Mnnvl,
        _ => Via::Local,
    };
    // Collectives use a channel's first connection, sends and receives its second.
    let point_to_point = name.ends_with("/1 ");
    let ranks = (point_to_point || matches!(via, Via::Mnnvl))
        .then(|| ranks(ends))
        .flatten();
    Some(Channel {
        ranks,
        point_to_point,
        via,
    })
}

/// ` 3[3] -> 8[0] [send] `
fn ranks(ends: &str) -> Option<(u32, u32)> {
    let (from, rest) = split_number(ends.trim_ascii_start())?;
    let (_, rest) = split_at_mark(rest, b'>')?;
    Some((from, leading_number(rest.trim_ascii_start())?))
}

/// `comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8 localRank 0 MNNVL 1`, or one of the
/// `comm 0x1 rank 0 nranks 8 … - Init COMPLETE` kind.
fn communicator(facts: &mut Facts, line: Line<'_>, seat: RankPlace, message: &str) {
    let mut words = message.split_ascii_whitespace();
    if !words.any(|word| word == "rank") {
        return;
    }
    let rank = words.next().and_then(leading_number);
    let (key, ranks) = (words.next(), words.next().and_then(leading_number));
    let (Some(rank), Some("nranks" | "nRanks"), Some(ranks)) = (rank, key, ranks) else {
        return;
    };
    facts.placement.join(line, rank, ranks, seat);
    facts.network.connected |= message.ends_with("Init COMPLETE");
    if words.next() == Some("nNodes")
        && let Some(count) = words.next().and_then(leading_number)
    {
        let mnnvl = words.any(|word| word == "MNNVL") && words.next() != Some("0");
        facts.network.add_domains(
            line,
            Domains {
                ranks,
                count,
                mnnvl,
            },
        );
    }
}

/// What follows `NET/`.
pub(super) fn network(facts: &mut Facts, line: Line<'_>, seat: RankPlace, message: &str) {
    let Some((plugin, text)) = split_at_mark(message, b' ') else {
        return;
    };
    let text = text.trim_start_matches([':', ' ']);
    let plugin = plugin.trim_end_matches(':');
    facts.network.requests.add_plugin_line(line, plugin, text);
    let host = facts.network.host(seat.host);
    match plugin {
        "OFI" => {
            let provider = ["Selected Provider is ", "Selected provider is "]
                .iter()
                .find_map(|start| text.strip_prefix(start));
            if let Some(provider) = provider {
                let name = provider.split([' ', ',', ';']).next().unwrap_or(provider);
                host.set_provider(line, name);
                if let Some(nics) = text
                    .rsplit_once('(')
                    .and_then(|(_, count)| count.strip_prefix("found ").and_then(leading_number))
                {
                    host.set_nics(line, nics);
                }
            } else if text.starts_with("No eligible providers") {
                note(&mut host.no_provider, line);
            } else if text.starts_with("aws-ofi-nccl initialization failed") {
                note(&mut host.no_plugin, line);
            }
        }
        "Plugin" => {
            let failures = [
                "Could not find",
                "No plugin found",
                "Plugin load",
                "Failed to load",
            ];
            if failures.iter().any(|start| text.starts_with(start)) {
                note(&mut host.no_plugin, line);
            }
        }
        "Socket" => {}
        // The plugins that were made from NCCL's verbs code list their ports as it does.
        _ => match text.strip_prefix("Using ") {
            Some(_) if host.ports.is_some() => {}
            Some(list) => host.set_ports(line, ports(list)),
            None if text.starts_with("No device found") => note(&mut host.no_device, line),
            None => virtual_device(facts, seat, text),
        },
    }
}

/// `[0]mlx5_0:1/IB/SHARP [1]={[1] mlx5_2:1/RoCE, [2] mlx5_3:1/RoCE} [RO]; OOB eth0:…`
fn ports(list: &str) -> Vec<Port> {
    let list = list.split(';').next().unwrap_or(list);
    let mut ports = Vec::new();
    let mut fused_as = None;
    for item in list.split('[') {
        let Some((index, port)) = item.split_once(']') else {
            continue;
        };
        let Ok(index) = index.parse() else { continue };
        if port.starts_with("={") {
            fused_as = Some(index);
        } else if let Some((name, layer)) = port.trim_start().split_once('/')
            && (layer.starts_with("RoCE") || layer.starts_with("IB"))
        {
            ports.push(Port {
                device: fused_as.unwrap_or(index),
                name: name.split(':').next().unwrap_or(name).to_owned(),
                layer: if layer.starts_with("RoCE") {
                    Layer::Roce
                } else {
                    Layer::Ib
                },
            });
            fused_as = fused_as.filter(|_| !port.contains('}'));
        }
    }
    ports
}

/// `Made virtual device [4] name=mlx5_0+mlx5_1 speed=400000 ndevs=2`
fn virtual_device(facts: &mut Facts, seat: RankPlace, message: &str) {
    if let Some(rest) = message.strip_prefix("Made virtual device [")
        && let (Some(device), Some((_, names))) = (leading_number(rest), rest.split_once("name="))
        && let Some(first) = names.split(['+', ' ']).next()
    {
        facts.network.host(seat.host).add_alias(device, first);
    }
}

fn nvls(facts: &mut Facts, line: Line<'_>, message: &str) {
    if message.starts_with("NVLS comm ") {
        note(&mut facts.network.nvls, line);
    } else if message.starts_with("NVLS multicast support is not available") {
        note(&mut facts.network.nvls_absent, line);
    }
}

/// `16 coll channels, 0 collnet channels, 16 nvls channels, …`
fn channel_counts(facts: &mut Facts, line: Line<'_>, message: &str) {
    let mut counts = message.split(',').map(str::trim_ascii_start);
    match counts.find_map(|count| count.strip_suffix(" nvls channels")) {
        Some("0") => note(&mut facts.network.nvls_absent, line),
        Some(_) => note(&mut facts.network.nvls, line),
        None => {}
    }
}

/// `NCCL_ALGO set by environment to Ring`.
fn setting(facts: &mut Facts, line: Line<'_>, message: &str) {
    if let Some(value) = message.strip_prefix("NCCL_ALGO set by environment to ") {
        let value = value.trim_end().trim_end_matches('.');
        facts
            .algorithm
            .get_or_insert_with(|| (value.to_owned(), line.cite()));
    } else if message.starts_with("NCCL_NVLS_ENABLE set by environment to 0") {
        note(&mut facts.network.nvls_disabled, line);
    } else {
        facts.network.requests.add_setting(line, message);
    }
}
