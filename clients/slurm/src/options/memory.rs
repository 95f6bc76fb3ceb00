//! The three ways to ask for memory. They exclude each other, so a request is always raised in the
//! form in which it was made.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Options;
use crate::{Fields, Mib};

/// What a memory request is counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryPer {
    /// `--mem`
    Node,
    /// `--mem-per-cpu`
    Cpu,
    /// `--mem-per-gpu`
    Gpu,
}

impl MemoryPer {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Node, Self::Cpu, Self::Gpu];

    /// Its option's name.
    pub fn option(self) -> &'static str {
        match self {
            Self::Node => "mem",
            Self::Cpu => "mem-per-cpu",
            Self::Gpu => "mem-per-gpu",
        }
    }
}

/// A memory request. A size of 0 asks for the whole node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// What it is counted by.
    pub per: MemoryPer,
    /// How much for each.
    pub mib: Mib,
}

impl Memory {
    /// The request among `options`, if there is one.
    pub fn in_options(options: &Options) -> Result<Option<Self>, String> {
        let mut given = MemoryPer::ALL
            .into_iter()
            .filter_map(|per| Some((per, options.get(per.option())?)));
        let Some((per, size)) = given.next() else {
            return Ok(None);
        };
        if let Some((other, _)) = given.next() {
            return Err(format!(
                "--{} and --{} exclude each other",
                per.option(),
                other.option()
            ));
        }
        let mib = size
            .parse()
            .map_err(|cause| format!("--{}: {cause}", per.option()))?;
        Ok(Some(Self { per, mib }))
    }

    /// The site's default, as the controller applied it to a job that asked for nothing.
    pub fn in_job(fields: &Fields) -> Option<Self> {
        let per_gpu = fields
            .get("MemPerTres")
            .and_then(|tres| tres.rsplit([':', '=']).next());
        let given = [
            (MemoryPer::Gpu, per_gpu),
            (MemoryPer::Cpu, fields.get("MinMemoryCPU")),
            (MemoryPer::Node, fields.get("MinMemoryNode")),
        ];
        given.into_iter().find_map(|(per, size)| {
            Some(Self {
                per,
                mib: size?.parse().ok()?,
            })
        })
    }

    /// Makes this the only memory request among `options`.
    pub fn apply(self, options: &mut Options) {
        for form in MemoryPer::ALL {
            options.remove(form.option());
        }
        options.set(self.per.option(), format!("{}M", self.mib.0));
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--{}={}", self.per.option(), self.mib)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sites_default_keeps_its_form() {
        for (fields, want) in [
            ("MinMemoryNode=2G", "--mem=2G"),
            ("MinMemoryCPU=100M", "--mem-per-cpu=100M"),
            (
                "MinMemoryCPU=100M MemPerTres=gres:gpu:300",
                "--mem-per-gpu=300M",
            ),
            (
                "MinMemoryNode=0 MemPerTres=gres/gpu=4096",
                "--mem-per-gpu=4G",
            ),
        ] {
            assert_eq!(
                Memory::in_job(&Fields::parse(fields)).unwrap().to_string(),
                want
            );
        }
    }
}
