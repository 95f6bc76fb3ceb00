//! Which ranks ran on which hosts, as far as the log tells.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Citation, Domains, Line, note};

// Criteria far beyond any real job, which keep memory bounded on any input.
const MOST_HOSTS: usize = 1 << 14;
const MOST_RANKS: u32 = 1 << 17;
const LONGEST_NAME: usize = 255;
/// The GPUs of one GB200 tray. A larger NVLink domain counts as one host only if the log shows that.
const TRAY_GPUS: u32 = 4;

/// A host of one run. The default stands for lines that name none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostId(pub(super) usize);

/// Where a rank runs.
#[derive(Clone, Copy, Default)]
pub(crate) struct RankPlace {
    pub(crate) host: HostId,
    pub(crate) device: Option<u32>,
}

/// How large a run was.
pub(crate) struct Extent {
    pub(crate) ranks: Option<u32>,
    /// The ranks of one communicator: fewer than all under `NCCL_TESTS_SPLIT`.
    pub(crate) group_ranks: Option<u32>,
    /// `None` unless the log proves the number, since an excerpt may name only some hosts.
    pub(crate) hosts: Option<u32>,
    /// The hosts that the log names. There were at least that many.
    pub(crate) hosts_named: u32,
}

impl Extent {
    pub(crate) fn is_split(&self) -> bool {
        self.group_ranks < self.ranks
    }

    pub(crate) fn spans_hosts(&self) -> bool {
        self.hosts.unwrap_or(self.hosts_named) > 1
    }
}

struct Host {
    name: String,
    /// Whether NCCL printed a line there.
    speaks: bool,
}

#[derive(Default)]
pub(crate) struct Placement {
    /// A host's id is its position here, plus one.
    hosts: Vec<Host>,
    ids: FxHashMap<String, HostId>,
    /// The ranks under `# Using devices`.
    listed: BTreeMap<u32, RankPlace>,
    listed_ranks: u32,
    first_group: Option<(u32, u32)>,
    /// The ranks of the largest communicator, from NCCL's own lines.
    joined: BTreeMap<u32, RankPlace>,
    joined_ranks: u32,
    /// The line of the highest rank listed, or else the one that gives the communicator's size.
    pub(crate) size_line: Option<Citation>,
    /// The name of the first GPU.
    pub(crate) gpu: Option<(String, Citation)>,
    /// A rank number that two hosts both list.
    pub(crate) repeated_rank: Option<Citation>,
    /// Whether NCCL's lines come from more than one communicator of the largest size.
    pub(crate) several_communicators: bool,
}

impl Placement {
    pub(crate) fn name(&self, host: HostId) -> Option<&str> {
        Some(&self.hosts.get(host.0.checked_sub(1)?)?.name)
    }

    pub(crate) fn host(&mut self, name: &str) -> HostId {
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        // nccl-tests cuts names at the first dot, and not every NCCL does.
        if let Some((short, _)) = name.split_once('.') {
            return self.host(short);
        }
        if name.is_empty() || name.len() > LONGEST_NAME || self.hosts.len() == MOST_HOSTS {
            return HostId::default();
        }
        self.hosts.push(Host {
            name: name.to_owned(),
            speaks: false,
        });
        let id = HostId(self.hosts.len());
        self.ids.insert(name.to_owned(), id);
        id
    }

    /// The host that printed one of NCCL's lines.
    pub(crate) fn speaker(&mut self, name: &str) -> HostId {
        let id = self.host(name);
        if let Some(index) = id.0.checked_sub(1) {
            self.hosts[index].speaks = true;
        }
        id
    }

    /// The hosts from which the log has no NCCL line.
    pub(crate) fn silent_hosts(&self) -> impl Iterator<Item = HostId> {
        let hosts = self.hosts.iter().zip(1..);
        hosts.filter_map(|(host, id)| (!host.speaks).then_some(HostId(id)))
    }

    /// The length of the longest known host name that `text` ends with.
    pub(crate) fn known_suffix(&self, text: &str) -> Option<usize> {
        let suffixes = text.char_indices().map(|(at, _)| &text[at..]);
        let mut names = suffixes.filter(|suffix| suffix.len() <= LONGEST_NAME);
        names.find(|name| self.knows(name)).map(str::len)
    }

    /// Records a line of `# Using devices`.
    pub(crate) fn list(
        &mut self,
        line: Line<'_>,
        rank: u32,
        group: u32,
        seat: RankPlace,
        gpu: &str,
    ) {
        let earlier = if rank < MOST_RANKS {
            self.listed.insert(rank, seat)
        } else {
            None
        };
        if earlier.is_some_and(|earlier| earlier.host != seat.host) {
            note(&mut self.repeated_rank, line);
        }
        if rank >= self.listed_ranks {
            self.listed_ranks = rank.saturating_add(1);
            self.size_line = Some(line.cite());
        }
        let (first, outside) = self.first_group.get_or_insert((group, 0));
        *outside += u32::from(group != *first && earlier.is_none());
        if self.gpu.is_none() && !gpu.is_empty() {
            self.gpu = Some((gpu.to_owned(), line.cite()));
        }
    }

    /// Records NCCL's statement that `rank` is one of `ranks`.
    pub(crate) fn join(&mut self, line: Line<'_>, rank: u32, ranks: u32, seat: RankPlace) {
        if ranks > self.joined_ranks {
            (self.joined, self.joined_ranks) = (BTreeMap::new(), ranks);
            self.several_communicators = false;
            if ranks > self.listed_ranks {
                self.size_line = Some(line.cite());
            }
        }
        if ranks == self.joined_ranks && rank < MOST_RANKS && seat.host != HostId::default() {
            let earlier = self.joined.insert(rank, seat);
            self.several_communicators |= earlier.is_some_and(|earlier| earlier.host != seat.host);
        }
    }

    /// Whether any line of the run has named this host.
    pub(crate) fn knows(&self, name: &str) -> bool {
        self.ids
            .contains_key(name.split('.').next().unwrap_or(name))
    }

    /// The rank that `# Using devices` would list next, and the host of the one before it.
    pub(crate) fn next_listed(&self) -> (u32, Option<&str>) {
        let last = self.listed.values().next_back();
        (
            self.listed_ranks,
            last.and_then(|seat| self.name(seat.host)),
        )
    }

    /// The host of all listed ranks, if they share one.
    pub(crate) fn only_host(&self) -> Option<&str> {
        let host = self.listed.get(&0)?.host;
        let is_alone = self.listed.values().all(|seat| seat.host == host);
        self.name(host).filter(|_| is_alone)
    }

    /// Whether two ranks are known to run on different hosts.
    pub(crate) fn are_apart(&self, a: u32, b: u32) -> bool {
        let hosts =
            |seats: &BTreeMap<u32, RankPlace>| Some((seats.get(&a)?.host, seats.get(&b)?.host));
        hosts(&self.joined)
            .or_else(|| hosts(&self.listed))
            .is_some_and(|(a, b)| a != b)
    }

    pub(crate) fn extent(&self, ranks_by_table: Option<u32>, domains: Option<Domains>) -> Extent {
        let mut ranks = self.listed_ranks.max(self.joined_ranks);
        // A list of ranks that was cut off after its first host looks like a complete run on one host.
        if self.joined_ranks == 0 && distinct_hosts(&self.listed) <= 1 {
            ranks = ranks.max(ranks_by_table.unwrap_or(0));
        }
        let group_ranks = match (self.joined_ranks, self.first_group) {
            (0, Some((_, outside))) => ranks.saturating_sub(outside),
            (0, None) => ranks,
            (joined, _) => joined,
        };
        let whole = |seats: &&BTreeMap<u32, RankPlace>| {
            seats.len() == ranks as usize
                && distinct_hosts(seats) > 0
                && self.repeated_rank.is_none()
        };
        let joined = Some(&self.joined).filter(|_| !self.several_communicators);
        let (hosts, hosts_named) = if let Some(seats) = [Some(&self.listed), joined]
            .into_iter()
            .flatten()
            .find(whole)
        {
            (Some(distinct_hosts(seats)), distinct_hosts(seats))
        } else {
            let speakers = count(self.hosts.iter().filter(|host| host.speaks));
            let named = speakers.max(distinct_hosts(&self.listed));
            (self.hosts_of_excerpt(ranks, named, domains), named)
        };
        let known = |ranks| Some(ranks).filter(|ranks| *ranks > 0);
        Extent {
            ranks: known(ranks),
            group_ranks: known(group_ranks),
            hosts,
            hosts_named,
        }
    }

    /// Infers the number of hosts when the log does not say where every rank ran.
    fn hosts_of_excerpt(&self, ranks: u32, named: u32, domains: Option<Domains>) -> Option<u32> {
        match domains {
            Some(domains) if !domains.mnnvl && domains.ranks == ranks => {
                return Some(domains.count.max(named));
            }
            Some(domains) if domains.count == 1 && named == 1 && ranks <= TRAY_GPUS => {
                return Some(1);
            }
            _ if ranks == 0 => return Some(named).filter(|named| *named > 1),
            _ if named == 0 || !ranks.is_multiple_of(named) => return None,
            _ => {}
        }
        // Launchers fill one host after another, so a rank's device shows how many each holds.
        let per_host = ranks / named;
        let seats = if self.listed.is_empty() {
            &self.joined
        } else {
            &self.listed
        };
        let fits = seats
            .iter()
            .all(|(rank, seat)| seat.device == Some(rank % per_host));
        let blocks: BTreeSet<u32> = seats.keys().map(|rank| rank / per_host).collect();
        let reaches_the_end = named > 1 || seats.contains_key(&(ranks - 1));
        (fits && reaches_the_end && count(blocks.iter()) == named).then_some(named)
    }
}

fn distinct_hosts(seats: &BTreeMap<u32, RankPlace>) -> u32 {
    let hosts: BTreeSet<HostId> = seats.values().map(|seat| seat.host).collect();
    count(hosts.iter().filter(|host| **host != HostId::default()))
}

fn count(items: impl Iterator) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
