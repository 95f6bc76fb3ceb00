//! How servers reach the fabric: NICs, their queues, and the choice of a rail.

use super::bandwidth;
use super::keys::Keys;
use super::shape::Layout;
use crate::error::Error;

const QUEUES: &str = "num_injection_queues";

/// How servers reach the fabric.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Nics {
    /// Only the ratio to `servers_per_leaf` matters, so where leaves differ this counts one terminal's.
    pub(crate) per_leaf: u32,
    /// One, or one for each rail.
    pub(crate) per_terminal: u32,
    pub(crate) servers_per_leaf: u32,
    /// One for each rail, or one where each rail has its own NIC.
    pub(crate) ports: u32,
    pub(crate) queues: u32,
    /// Whether a server's messages take its NIC's queues in turn. In CODES a server keeps to one.
    queues_in_turn: bool,
    /// The pace at which a queue releases packets, in GB/s.
    pub(crate) bandwidth: f64,
    pub(crate) admission_ns: f64,
    /// No limit when a message is one packet.
    pub(crate) packet_bytes: u64,
    pub(crate) round_robin: bool,
    /// How many priorities the scheduler tells apart, if any.
    pub(crate) priorities: Option<u32>,
    pub(crate) rail_choice: RailChoice,
    /// A message must be larger than this to leave its queue's own rail.
    pub(crate) rail_choice_above: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RailChoice {
    Dedicated,
    Adaptive,
    Random,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheduler {
    Fcfs,
    FcfsFull,
    RoundRobin,
    Priority,
}

const SCHEDULERS: &[(&str, Scheduler)] = &[
    ("fcfs", Scheduler::Fcfs),
    ("fcfs-full", Scheduler::FcfsFull),
    ("round-robin", Scheduler::RoundRobin),
    ("priority", Scheduler::Priority),
];

impl Nics {
    /// The queue that takes a server's message. `turn` changes by one with each of its messages.
    #[inline]
    pub(crate) fn queue_of(&self, server: u32, turn: u64) -> u32 {
        if self.queues == 1 {
            return 0;
        }
        let own = server % self.servers_per_leaf / (self.servers_per_leaf / self.queues).max(1);
        let turn = if self.queues_in_turn {
            turn % u64::from(self.queues)
        } else {
            0
        };
        (own + turn as u32) % self.queues
    }

    /// The fewest rails over which any NIC's servers send their small messages.
    fn rails_in_use(&self) -> u32 {
        let of_nic = |nic| {
            let servers = (nic..self.servers_per_leaf).step_by(self.per_leaf as usize);
            let queues = servers.fold(0_u64, |used, server| used | 1 << self.queue_of(server, 0));
            queues.count_ones()
        };
        if self.queues_in_turn {
            self.queues
        } else {
            (0..self.per_leaf.min(self.servers_per_leaf))
                .map(of_nic)
                .min()
                .unwrap_or(0)
        }
    }
}

pub(super) fn read(keys: &mut Keys, layout: &Layout, packet_bytes: u32) -> Result<Nics, Error> {
    let mut scheduler = keys.choice("modelnet_scheduler", SCHEDULERS)?;
    let mut priorities = None;
    if scheduler == Some(Scheduler::Priority) {
        priorities = Some(keys.count("prio-sched-num-prios", 1..=256)?.unwrap_or(10));
        scheduler = keys.choice("prio-sched-sub-sched", &SCHEDULERS[..3])?;
    }
    if keys.has("link_bandwidth") && !keys.has("cn_bandwidth") {
        keys.note(
            "link_bandwidth",
            "`cn_bandwidth` is not set, so each NIC queue sends at most 5 GB/s",
        );
    }
    let (rail_choice, rail_choice_above) = rail_choice(keys, layout)?;
    let queues = queues(keys, layout, rail_choice)?;
    let queues_in_turn = !(counts_servers(keys) && keys.has(QUEUES));
    // One serial stage of 10 ns would limit the small messages of many rails to the rate of a few.
    let admission_ns = 10.0 / f64::from(if queues_in_turn { queues } else { 1 });
    let nics = Nics {
        per_leaf: layout.nics_per_leaf,
        per_terminal: layout.graph.rails / layout.ports_per_nic,
        servers_per_leaf: layout.servers_per_leaf,
        ports: layout.ports_per_nic,
        queues,
        queues_in_turn,
        bandwidth: bandwidth(keys, "cn_bandwidth")?,
        admission_ns: keys
            .number("nic_seq_delay", 0.0..=1e9)?
            .unwrap_or(admission_ns),
        packet_bytes: if scheduler == Some(Scheduler::FcfsFull) {
            u64::MAX
        } else {
            packet_bytes.into()
        },
        round_robin: scheduler == Some(Scheduler::RoundRobin),
        priorities,
        rail_choice,
        rail_choice_above,
    };
    note_idle_parts(keys, &nics);
    Ok(nics)
}

/// Whether the config says how many servers there are, as every config of CODES does.
fn counts_servers(keys: &Keys) -> bool {
    keys.has("nw-lp") || keys.has("server")
}

/// Says so where a config's own counts keep synthetic traffic off some NICs or rails.
fn note_idle_parts(keys: &mut Keys, nics: &Nics) {
    let (servers, used) = (nics.servers_per_leaf, nics.rails_in_use());
    let messages = match nics.rail_choice {
        RailChoice::Dedicated => "messages".to_owned(),
        _ => format!("messages of up to {} bytes", nics.rail_choice_above),
    };
    if servers < nics.per_leaf {
        let nics = nics.per_leaf;
        keys.note(
            "nw-lp",
            format!("only {servers} of a leaf's {nics} NICs have a server"),
        );
    } else if used < nics.ports
        && (nics.rail_choice == RailChoice::Dedicated || nics.rail_choice_above > 0)
    {
        let (key, ports) = (
            if keys.has(QUEUES) {
                QUEUES
            } else {
                "num_rails"
            },
            nics.ports,
        );
        let message = format!(
            "a NIC sends its servers' {messages} over {used} of its {ports} rails, as in CODES"
        );
        let hint = format!("to use them all, leave `nw-lp` out and set `{QUEUES}` to {ports}");
        keys.notes.push(keys.error(key, message).hint(hint));
    }
}

fn rail_choice(keys: &Keys, layout: &Layout) -> Result<(RailChoice, u64), Error> {
    let choices = [
        ("dedicated", RailChoice::Dedicated),
        ("adaptive", RailChoice::Adaptive),
        ("random", RailChoice::Random),
    ];
    // The wiki's `rail_routing` applies to messages of every size.
    let older = layout.rails_from_terminal_radix && !keys.has("rail_select");
    let (key, limit) = if older {
        ("rail_routing", 0)
    } else {
        ("rail_select", 32_768)
    };
    Ok((
        keys.choice(key, &choices)?.unwrap_or(RailChoice::Dedicated),
        keys.count("rail_select_limit", 0..=u32::MAX)?
            .unwrap_or(limit)
            .into(),
    ))
}

fn queues(keys: &mut Keys, layout: &Layout, choice: RailChoice) -> Result<u32, Error> {
    let ports = layout.ports_per_nic;
    let dedicated = choice == RailChoice::Dedicated;
    match keys.count(QUEUES, 1..=u32::MAX)? {
        None if layout.rails_from_terminal_radix => Ok(ports),
        None if dedicated && ports > 1 => {
            keys.note(
                "num_rails",
                format!("`{QUEUES}` is taken as {ports}, so that every rail is used"),
            );
            Ok(ports)
        }
        // A config of CODES that chooses its rails keeps CODES's default.
        None if counts_servers(keys) && keys.span("num_rails").is_some() => Ok(1),
        None => Ok(ports),
        Some(queues) if queues > ports => {
            let message = format!(
                "`{QUEUES}` is {queues}, but each queue needs a rail and a NIC is on {ports}"
            );
            Err(keys
                .error(QUEUES, message)
                .hint(format!("set it to {ports}")))
        }
        Some(queues) if queues < ports && dedicated => {
            let message = format!(
                "`{QUEUES}` is {queues}, so with dedicated rails {} of the {ports} would carry nothing",
                ports - queues
            );
            Err(keys.error(QUEUES, message).hint(format!(
                "set it to {ports}, or set `rail_select` to `adaptive`"
            )))
        }
        Some(queues) => Ok(queues),
    }
}
