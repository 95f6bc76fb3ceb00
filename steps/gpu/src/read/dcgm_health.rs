//! The report of `dcgmi health -c`.

use flow_engine::Status;

/// DCGM's verdict, and the rows that explain it. Of several reports, the worst counts.
pub(crate) fn read(text: &str) -> Option<(Status, String)> {
    let verdicts = [
        ("Healthy", Status::Pass),
        ("Warning", Status::Warn),
        ("Failure", Status::Fail),
    ];
    let report = |rest: &str| {
        let mut lines = rest.lines().map(str::trim);
        let word = lines.next()?.trim_matches([' ', ':', '|']);
        let (_, status) = verdicts.iter().find(|(name, _)| *name == word)?;
        let rows = lines
            .take_while(|line| line.starts_with(['|', '+']))
            .filter(|line| line.starts_with('|'));
        let words = |row: &str| {
            row.replace('|', " ")
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
        };
        Some((*status, rows.map(words).collect::<Vec<_>>().join("\n")))
    };
    text.split("| Overall Health")
        .skip(1)
        .filter_map(report)
        .max()
}
