//! What a log says of one run, gathered line by line and not yet judged.

mod causes;
mod large_rows;
pub(crate) mod launcher;
mod network;
mod placement;
mod requests;
mod table;
mod troubles;
mod warnings;

use flow_engine::text::{printable, shorten};
use flow_hardware::Collective;

pub(crate) use causes::{Blame, Cause, HANG_FIX, Weight};
pub(crate) use large_rows::Series;
pub(crate) use network::{Carrier, Domains, HostNetwork, Layer, Network, Port, Via};
pub(crate) use placement::{Extent, HostId, Placement, RankPlace};
pub(crate) use table::{Cell, Half, KeptRow, Row, Table, element_bytes};
pub(crate) use troubles::{Trouble, Troubles};

const LONGEST_CITATION: usize = 240;

/// A line of the log, as it is being read.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    pub(crate) number: u64,
    pub(crate) text: &'a str,
}

/// A line of the log that is kept to be shown.
#[derive(Clone, Debug, Default)]
pub(crate) struct Citation {
    pub(crate) line: u64,
    pub(crate) text: String,
}

impl Line<'_> {
    pub(crate) fn cite(self) -> Citation {
        // nccl-tests' JSON is one line, and may have been printed into a text log.
        let before_secrets = self.text.split("\"env\"").next().unwrap_or_default();
        Citation {
            line: self.number,
            text: printable(&shorten(before_secrets.trim(), LONGEST_CITATION)).into_owned(),
        }
    }
}

/// Keeps the first line that shows something.
pub(crate) fn note(first: &mut Option<Citation>, line: Line<'_>) {
    if first.is_none() {
        *first = Some(line.cite());
    }
}

/// A connection between two ranks.
pub(crate) struct Channel<'a> {
    /// The sender and the receiver. They are parsed only where the verdict can use them.
    pub(crate) ranks: Option<(u32, u32)>,
    pub(crate) point_to_point: bool,
    pub(crate) via: Via<'a>,
}

#[derive(Default)]
pub(crate) struct Facts {
    /// The first and the last line that NCCL, nccl-tests or their launcher wrote.
    pub(crate) first_line: u64,
    pub(crate) last_line: u64,
    last_text: String,
    pub(crate) simulated: bool,
    /// Whether another run's lines are mixed with this one's, with no label to tell them apart.
    pub(crate) interleaved: bool,
    pub(crate) version: Option<String>,
    pub(crate) named: Option<(Collective, Citation)>,
    pub(crate) settings: Option<Citation>,
    /// The value of `NCCL_ALGO` that reached the ranks.
    pub(crate) algorithm: Option<(String, Citation)>,
    pub(crate) placement: Placement,
    pub(crate) network: Network,
    pub(crate) table: Table,
    pub(crate) troubles: Troubles,
    /// The footer's report of wrong data.
    pub(crate) out_of_bounds: Option<Citation>,
    /// The footer's report that `NCCL_TESTS_MIN_BW` was missed.
    pub(crate) below_own_minimum: Option<Citation>,
    pub(crate) average: Option<f64>,
    /// The last line of the footer.
    pub(crate) footer: Option<Citation>,
    senders: Ranks,
    receivers: Ranks,
}

/// The ranks at one end of the point-to-point connections.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Ranks {
    #[default]
    None,
    One(u32),
    Several,
}

impl Ranks {
    fn add(&mut self, rank: u32) {
        *self = match *self {
            Self::None => Self::One(rank),
            Self::One(only) if only == rank => return,
            _ => Self::Several,
        };
    }
}

impl Facts {
    pub(crate) fn saw(&mut self, line: Line<'_>) {
        if self.first_line == 0 {
            self.first_line = line.number;
        }
        if line.number >= self.last_line {
            self.last_line = line.number;
            line.text.clone_into(&mut self.last_text);
        }
    }

    /// Where the run stops.
    pub(crate) fn last_citation(&self) -> Citation {
        Line {
            number: self.last_line,
            text: &self.last_text,
        }
        .cite()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.first_line == 0
    }

    pub(crate) fn end(&mut self, line: Line<'_>, average: Option<f64>) {
        self.footer = Some(line.cite());
        self.average = average.filter(|average| average.is_finite() && *average >= 0.0);
    }

    /// Records what follows `NCCL version` or `RCCL version`.
    pub(crate) fn set_version(&mut self, text: &str) {
        let word = text
            .trim_start_matches([' ', ':'])
            .split(' ')
            .next()
            .unwrap_or_default();
        if self.version.is_none() && word.starts_with(|c: char| c.is_ascii_digit()) {
            self.version = Some(printable(&shorten(word, 40)).into_owned());
        }
    }

    pub(crate) fn add_channel(&mut self, line: Line<'_>, host: HostId, channel: &Channel<'_>) {
        if let Some((from, to)) = channel.ranks.filter(|_| channel.point_to_point) {
            self.senders.add(from);
            self.receivers.add(to);
        }
        let network = &mut self.network;
        match channel.via {
            Via::Net {
                name,
                device,
                gpudirect,
            } => network.host(host).add_link(line, name, device, gpudirect),
            Via::CollNet => note(&mut network.collnet, line),
            Via::Mnnvl => {
                note(&mut network.mnnvl, line);
                if network.mnnvl_between_hosts.is_none()
                    && channel
                        .ranks
                        .is_some_and(|(from, to)| self.placement.are_apart(from, to))
                {
                    network.mnnvl_between_hosts = Some(line.cite());
                }
            }
            Via::Local => {}
        }
    }

    pub(crate) fn extent(&self) -> Extent {
        let domains = self.network.domains.as_ref().map(|(domains, _)| *domains);
        self.placement.extent(self.table.ranks(), domains)
    }

    /// The collective that the log names, or else the one that its table fits.
    pub(crate) fn collective(&self, extent: &Extent) -> Option<Collective> {
        if let Some((collective, _)) = &self.named {
            return Some(*collective);
        }
        match (
            self.table.collective(extent.group_ranks)?,
            self.senders,
            self.receivers,
        ) {
            (Collective::Gather | Collective::Scatter, Ranks::One(_), Ranks::Several) => {
                Some(Collective::Scatter)
            }
            (Collective::Gather | Collective::Scatter, Ranks::Several, Ranks::One(_)) => {
                Some(Collective::Gather)
            }
            // Gather and scatter print the same table. Only the direction of their connections differs.
            (Collective::Gather | Collective::Scatter, ..) => None,
            (collective, ..) => Some(collective),
        }
    }
}
