//! What the parts of a fabric are called: by the site, or else as CODES would call them.

use rustc_hash::FxHashMap;

use super::{Graph, Peer};

/// The GUID that CODES gives terminal 0.
pub(crate) const FIRST_TERMINAL_GUID: u64 = 64 << 32;

/// `ibsim` numbers a host's ports from its own GUID upward, so hosts there need room between them.
pub(crate) const IBSIM_GUID_STEP: u64 = 16;

/// The names, GUIDs and port numbers that a fabric was given.
#[derive(Debug, Default)]
pub(super) struct Labels {
    pub(super) switches: Vec<Label>,
    pub(super) terminals: Vec<Label>,
    /// The number printed beside each port.
    pub(super) port_numbers: Vec<u32>,
    by_name: FxHashMap<String, Part>,
    by_guid: FxHashMap<(bool, u64), u32>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Label {
    pub(super) name: Option<String>,
    pub(super) guid: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Switch(u32),
    Terminal(u32),
}

impl Labels {
    pub(super) fn new(switches: Vec<Label>, terminals: Vec<Label>, port_numbers: Vec<u32>) -> Self {
        let mut labels = Self::default();
        for (is_switch, parts) in [(false, &terminals), (true, &switches)] {
            for (id, label) in (0..).zip(parts) {
                let part = if is_switch {
                    Part::Switch(id)
                } else {
                    Part::Terminal(id)
                };
                let named = label.name.clone().map(|name| (name, part));
                labels.by_name.extend(named);
                let guid = label.guid.map(|guid| ((is_switch, guid), id));
                labels.by_guid.extend(guid);
            }
        }
        Self {
            switches,
            terminals,
            port_numbers,
            ..labels
        }
    }
}

impl Graph {
    /// Whether the site named its switches.
    pub(crate) fn has_own_names(&self) -> bool {
        self.switch_label(0).is_some_and(|own| own.name.is_some())
    }

    fn switch_label(&self, id: u32) -> Option<&Label> {
        self.labels.as_ref()?.switches.get(id as usize)
    }

    pub(crate) fn name(&self, id: u32) -> String {
        let given = self.switch_label(id).and_then(|label| label.name.clone());
        given.unwrap_or_else(|| format!("S_{}_{id}", self.switch(id).level))
    }

    pub(crate) fn terminal_name(&self, terminal: u32) -> String {
        let label = self.labels.as_ref();
        let given = label.and_then(|labels| labels.terminals[terminal as usize].name.clone());
        given.unwrap_or_else(|| format!("H_{terminal}"))
    }

    pub(crate) fn peer_name(&self, peer: Peer) -> String {
        match peer {
            Peer::Terminal(terminal) => self.terminal_name(terminal),
            Peer::Switch { id, .. } => self.name(id),
        }
    }

    pub(crate) fn guid(&self, id: u32) -> u64 {
        let given = self.switch_label(id).and_then(|label| label.guid);
        given.unwrap_or((u64::from(self.switch(id).level + 1) << 32) + u64::from(id))
    }

    /// The number printed beside a port, counted from 1.
    pub(crate) fn port_number(&self, id: u32, port: u32) -> u32 {
        let labels = self.labels.as_ref();
        labels.map_or(port + 1, |labels| labels.port_numbers[self.index(id, port)])
    }

    /// The port of a switch that has this number, if a cable is in it.
    pub(crate) fn port_numbered(&self, id: u32, number: u32) -> Option<u32> {
        match &self.labels {
            None => number
                .checked_sub(1)
                .filter(|&port| port < self.switch(id).ports),
            Some(labels) => {
                let mut numbers = labels.port_numbers[self.indices(id)].iter();
                Some(numbers.position(|&own| own == number)? as u32)
            }
        }
    }

    fn given_name(&self, name: &str) -> Option<Part> {
        self.labels.as_ref()?.by_name.get(name).copied()
    }

    /// Also takes a GUID, as `0x...` or `S-...`.
    pub(crate) fn switch_named(&self, name: &str) -> Option<u32> {
        if let Some(Part::Switch(id)) = self.given_name(name) {
            return Some(id);
        }
        let guid = name.strip_prefix("0x").or(name.strip_prefix("S-"));
        if let Some(guid) = guid.and_then(|guid| u64::from_str_radix(guid, 16).ok()) {
            return self.switch_with_guid(guid);
        }
        let id = name.rsplit('_').next()?.parse().ok()?;
        (self.ids().contains(&id) && self.name(id) == name).then_some(id)
    }

    /// Also takes `NODE DEVICE`, as `ibnetdiscover` prints it.
    pub(crate) fn terminal_named(&self, name: &str) -> Option<u32> {
        let given = self.given_name(name);
        if let Some(Part::Terminal(id)) = given.or_else(|| self.given_name(&name.replace(' ', "/")))
        {
            return Some(id);
        }
        let terminal = name.strip_prefix("H_")?.parse().ok()?;
        (terminal < self.terminals() && !self.has_own_names()).then_some(terminal)
    }

    /// The one NIC that has this name, or all NICs of the node that has it.
    pub(crate) fn terminals_named(&self, name: &str) -> Vec<u32> {
        if let Some(terminal) = self.terminal_named(name) {
            return vec![terminal];
        }
        let labels = self.labels.iter().flat_map(|labels| &labels.terminals);
        let is_its = |label: &Label| {
            let own = label.name.as_deref().and_then(|own| own.split_once('/'));
            own.is_some_and(|(node, _)| node == name)
        };
        let own = (0..).zip(labels).filter(|(_, label)| is_its(label));
        own.map(|(terminal, _)| terminal).collect()
    }

    pub(crate) fn switch_with_guid(&self, guid: u64) -> Option<u32> {
        let given = self.labels.as_ref();
        let given = given.and_then(|labels| labels.by_guid.get(&(true, guid)).copied());
        given.or(Some(guid as u32).filter(|id| self.ids().contains(id) && self.guid(*id) == guid))
    }

    /// The terminal whose port has this GUID, in a fabric that came with GUIDs.
    pub(crate) fn terminal_with_guid(&self, guid: u64) -> Option<u32> {
        self.labels.as_ref()?.by_guid.get(&(false, guid)).copied()
    }

    /// Every name that was given.
    pub(crate) fn given_names(&self) -> impl Iterator<Item = &str> {
        let labels = self.labels.iter();
        labels.flat_map(|labels| labels.by_name.keys().map(String::as_str))
    }
}
