//! Judges output of a check's script that was saved to a file.

use std::collections::BTreeSet;

use flow_cluster::CommandOutput;
use flow_hardware::Hardware;

use super::definition::CheckFolder;
use super::devices::{Devices, gpu_index};
use super::file::Per;
use super::judge::{Judged, Subject};
use super::params::Settings;
use super::read::{Printed, Unreadable};

/// A higher index than this is no GPU's, but a mistake in the script.
const MOST_GPUS: u32 = 256;

/// The saved output of one node, and what is known of that node.
pub(super) struct Saved<'a> {
    pub(super) node: &'a str,
    pub(super) output: CommandOutput,
    pub(super) hardware: Option<&'a Hardware>,
    pub(super) gpus: Option<u32>,
    pub(super) nics: Option<Vec<String>>,
}

impl CheckFolder {
    /// Judges `outputs`, each a node's name and what the script printed there, as one fleet.
    pub fn judge_saved(&self, outputs: &[(&str, &str)], hardware: Option<&Hardware>) -> Judged {
        let saved = outputs.iter().map(|(node, text)| Saved {
            node,
            output: CommandOutput {
                text: (*text).to_owned(),
                code: 0,
            },
            hardware,
            gpus: None,
            nics: None,
        });
        self.judge(saved, &Settings::default())
    }

    pub(super) fn judge<'a>(
        &self,
        nodes: impl IntoIterator<Item = Saved<'a>>,
        settings: &Settings,
    ) -> Judged {
        let read = |saved: Saved<'a>| {
            let printed = self.printed(&saved.output, settings.time_limit(self));
            (saved, printed)
        };
        let nodes: Vec<_> = nodes.into_iter().map(read).collect();
        // Without a type, a node should have as many GPUs as any of the others shows.
        let outputs = nodes.iter().flat_map(|(_, printed)| printed);
        let named = outputs.flat_map(|printed| self.devices_in(printed, Per::Gpu));
        let indexes = named.filter_map(gpu_index);
        let shown = indexes
            .filter(|index| *index < MOST_GPUS)
            .max()
            .unwrap_or(0)
            + 1;
        let subject = |(saved, printed): (Saved<'a>, Result<Printed, Unreadable>)| {
            let of_type = saved
                .hardware
                .map(|hardware| hardware.gpus.count.get().into());
            let nics = saved.nics.unwrap_or_else(|| {
                let named = printed
                    .iter()
                    .flat_map(|printed| self.devices_in(printed, Per::Nic));
                let distinct: BTreeSet<&str> = named.collect();
                distinct.into_iter().map(str::to_owned).collect()
            });
            Subject {
                node: saved.node,
                kind: None,
                hardware: saved.hardware,
                devices: Devices::named(saved.gpus.or(of_type).unwrap_or(shown), nics),
                printed,
                evidence: None,
            }
        };
        let subjects: Vec<_> = nodes.into_iter().map(subject).collect();
        Judged::new(self, settings, &subjects)
    }

    /// The devices of one kind that the output names.
    fn devices_in<'p>(&self, printed: &'p Printed, per: Per) -> impl Iterator<Item = &'p str> {
        let is_of_kind = move |name: &String| {
            self.file
                .metrics
                .get(name)
                .is_some_and(|metric| metric.per == per)
        };
        let values = printed
            .values
            .iter()
            .filter(move |value| is_of_kind(&value.metric));
        values.filter_map(|value| value.device.as_deref())
    }
}
