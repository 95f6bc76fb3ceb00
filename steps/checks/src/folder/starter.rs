//! The files that `flow init --check NAME` writes.

use flow_engine::Diagnostic;

use super::location::CHECKS;
use super::validate::is_check_name;

const FILES: [(&str, &str); 6] = [
    ("check.yaml", include_str!("starter/check.yaml")),
    ("run.sh", include_str!("starter/run.sh")),
    ("samples/healthy.txt", include_str!("starter/healthy.txt")),
    ("samples/healthy.yaml", include_str!("starter/healthy.yaml")),
    ("samples/slow-gpu.txt", include_str!("starter/slow-gpu.txt")),
    (
        "samples/slow-gpu.yaml",
        include_str!("starter/slow-gpu.yaml"),
    ),
];

/// The check's full name, and the path and text of each file of a working check to start from.
/// `scratch` and `site.scratch` both give the check `site.scratch` in `checks/scratch/`.
pub fn starter(name: &str) -> Result<(String, Vec<(String, String)>), Diagnostic> {
    let (prefix, folder) = name.rsplit_once('.').unwrap_or(("site", name));
    let full_name = format!("{prefix}.{folder}");
    if !is_check_name(&full_name) {
        return Err(Diagnostic::new(format!("`{name}` cannot name a check"))
            .with_hint("use letters, digits, hyphens and underscores, as in `scratch`"));
    }
    // Checks that run in one step need metrics of different names.
    let metric = match folder.replace('-', "_") {
        word if word.starts_with(|c: char| c.is_ascii_digit()) => format!("gpu_{word}_mhz"),
        word => format!("{word}_mhz"),
    };
    let file = |(path, text): (&str, &str)| {
        let text = text
            .replace("CHECK_NAME", &full_name)
            .replace("METRIC_NAME", &metric);
        (format!("{CHECKS}/{folder}/{path}"), text)
    };
    let files = FILES.map(file).into();
    Ok((full_name, files))
}
