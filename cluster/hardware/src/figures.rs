//! Finds a number of a hardware file by name, so that a check can set a threshold from it.

use crate::Hardware;

/// May stand before a key of the map `expected`.
const EXPECTED: &str = "expected.";

type Reader = fn(&Hardware) -> Option<f64>;

/// The numbers outside `expected`, by their path in the file.
const FIGURES: [(&str, Reader); 10] = [
    ("gpus.count", |node| Some(node.gpus.count.get().into())),
    ("gpus.memory_gib", |node| {
        Some(node.gpus.memory_gib.get().into())
    }),
    ("gpu_links.peak", |node| Some(node.gpu_links.peak)),
    ("gpu_links.ring", |node| Some(node.gpu_links.ring)),
    ("gpu_links.alltoall", |node| Some(node.gpu_links.alltoall)),
    ("gpu_links.sharp", |node| node.gpu_links.sharp),
    ("gpu_links.rack.nodes", |node| {
        Some(node.gpu_links.rack.as_ref()?.nodes.get().into())
    }),
    ("gpu_links.rack.uplink", |node| {
        Some(node.gpu_links.rack.as_ref()?.uplink)
    }),
    ("nics.count", |node| Some(node.nics.count.get().into())),
    ("nics.gbps", |node| Some(node.nics.gbps)),
];

impl Hardware {
    /// The number called `name`: a key of `expected`, or a path such as `nics.gbps`.
    pub fn figure(&self, name: &str) -> Option<f64> {
        match FIGURES.iter().find(|(path, _)| *path == name) {
            Some((_, read)) => read(self),
            None => self.expected.get(Self::expected_key(name)?).copied(),
        }
    }

    /// The key of `expected` that `name` stands for. `None` if it is a path to something else.
    pub fn expected_key(name: &str) -> Option<&str> {
        Some(name.strip_prefix(EXPECTED).unwrap_or(name)).filter(|key| !key.contains('.'))
    }

    /// The paths of the numbers outside `expected`.
    pub fn figure_paths() -> impl Iterator<Item = &'static str> {
        FIGURES.iter().map(|(path, _)| *path)
    }
}

#[cfg(test)]
mod tests {
    use flow_engine::Source;

    use super::*;

    fn read(expected: &str) -> Result<Hardware, String> {
        let text = format!(
            "hardware: 1
gpus: {{ count: 4, accelerator: a100, model: A100, memory_gib: 80 }}
gpu_links: {{ peak: 300, ring: 230, alltoall: 200 }}
nics: {{ count: 2, gbps: 200, fabric: ib }}
expected: {expected}"
        );
        Hardware::read("ours", &Source::new("ours.yaml", &text)).map_err(|found| found.to_string())
    }

    #[test]
    fn figures_are_found_by_key_or_by_path() {
        let hardware = read("{ gemm_bf16: 270 }").unwrap();
        for (name, want) in [
            ("gemm_bf16", Some(270.0)),
            ("expected.gemm_bf16", Some(270.0)),
            ("nics.gbps", Some(200.0)),
            ("gpus.count", Some(4.0)),
            ("gpu_links.sharp", None),
            ("gpu_links.rack.uplink", None),
            ("gemm_fp8", None),
        ] {
            assert_eq!(hardware.figure(name), want, "{name}");
        }
    }

    #[test]
    fn an_expected_figure_that_would_pass_everything_or_cannot_be_named_is_refused() {
        let zero = read("{ gemm_bf16: 0 }").unwrap_err();
        assert!(zero.starts_with("ours.yaml:5:24: `expected.gemm_bf16` must be above 0"));
        let dotted = read("{ gemm.bf16: 1 }").unwrap_err();
        assert!(dotted.contains("cannot hold a dot"), "{dotted}");
    }
}
