//! `nvidia-smi topo -m`.

use flow_checks::text::number;

#[derive(Debug)]
pub(crate) struct Topology {
    /// How many GPUs the header lists.
    pub(crate) columns: usize,
    pub(crate) nics: Vec<String>,
    pub(crate) gpus: Vec<Row>,
}

/// How one GPU reaches each other device: `X`, `NV18`, `PIX` and so on.
#[derive(Debug)]
pub(crate) struct Row {
    pub(crate) index: u64,
    pub(crate) to_gpus: Vec<String>,
    pub(crate) to_nics: Vec<String>,
    pub(crate) cpus: Option<String>,
    pub(crate) numa: Option<u64>,
}

/// Cells are split at any white space, since tabs seldom survive a paste.
pub(crate) fn read(text: &str) -> Option<Topology> {
    let header = text
        .lines()
        .find(|line| line.trim_start().starts_with("GPU0") && line.contains("CPU Affinity"))?;
    let devices: Vec<&str> = header
        .split_whitespace()
        .take_while(|word| *word != "CPU")
        .collect();
    let columns = devices
        .iter()
        .take_while(|name| name.starts_with("GPU"))
        .count();
    let legend = |column: &&str| {
        let entry = text
            .lines()
            .find_map(|line| line.trim().strip_prefix(column)?.strip_prefix(':'));
        entry.unwrap_or(column).trim().to_owned()
    };
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let index = words.next()?.strip_prefix("GPU")?.parse().ok()?;
        let mut to_gpus: Vec<String> = words
            .by_ref()
            .take(devices.len())
            .map(str::to_owned)
            .collect();
        if to_gpus.len() < devices.len() || !to_gpus.iter().any(|cell| cell == "X") {
            return None;
        }
        let to_nics = to_gpus.split_off(columns);
        let cpus = words
            .next()
            .filter(|cpus| *cpus != "N/A")
            .map(str::to_owned);
        Some(Row {
            index,
            to_gpus,
            to_nics,
            cpus,
            numa: words
                .next()
                .and_then(|nodes| number(nodes.split(',').next()?)),
        })
    };
    Some(Topology {
        columns,
        nics: devices[columns..].iter().map(legend).collect(),
        gpus: text.lines().filter_map(row).collect(),
    })
}
