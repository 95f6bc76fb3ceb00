//! The page's section on measurements: a line for each metric, then its heat map.

use std::cmp::Reverse;

use flow_engine::{Measurement, Report, Status};
use indexmap::IndexMap;

use super::heat_map::HeatMap;
use super::markup::{Text, badge, each, number, table};

/// All the figures of one metric of one step.
struct Metric<'a> {
    step: &'a str,
    /// The metric's name with its unit.
    title: String,
    figures: Vec<&'a Measurement>,
    /// The figures' values, from the lowest to the highest.
    values: Vec<f64>,
    status: Status,
}

/// Figures that belong to no node or group are left out, because the table of checks shows them.
pub(super) fn section(report: &Report) -> String {
    let mut figures: IndexMap<_, Vec<&Measurement>> = IndexMap::new();
    let has_place = |one: &&Measurement| one.node.is_some() || one.group.is_some();
    for one in report.measurements.iter().filter(has_place) {
        figures
            .entry((&one.step, &one.metric, &one.unit))
            .or_default()
            .push(one);
    }
    let mut metrics: Vec<Metric<'_>> = figures.into_values().map(Metric::new).collect();
    metrics.sort_by_key(|metric| Reverse(metric.status));
    let titles = [
        "Step", "Metric", "Figures", "Lowest", "Median", "Highest", "Verdict",
    ];
    table(titles, metrics.iter().map(Metric::cells)) + &each(&metrics, Metric::heat_map)
}

impl<'a> Metric<'a> {
    fn new(figures: Vec<&'a Measurement>) -> Self {
        let mut values: Vec<f64> = figures.iter().filter_map(|one| one.value).collect();
        values.sort_by(f64::total_cmp);
        let Measurement {
            step, metric, unit, ..
        } = figures[0];
        Self {
            step,
            title: unit
                .as_ref()
                .map_or_else(|| metric.clone(), |unit| format!("{metric} ({unit})")),
            status: figures
                .iter()
                .map(|one| one.status)
                .fold(Status::Pass, Status::max),
            figures,
            values,
        }
    }

    fn cells(&self) -> [String; 7] {
        let values = &self.values;
        [
            Text(self.step).to_string(),
            Text(&self.title).to_string(),
            self.figures.len().to_string(),
            number(values.first().copied()),
            number(values.get(values.len() / 2).copied()),
            number(values.last().copied()),
            badge(self.status),
        ]
    }

    /// A map in which every value is the same and passes says nothing new. It starts folded, and
    /// for a large fleet it is left out.
    fn heat_map(&self) -> String {
        let is_uniform = self.status == Status::Pass && self.values.first() == self.values.last();
        let Some(map) = HeatMap::of(&self.figures).filter(|map| !(is_uniform && map.is_large()))
        else {
            return String::new();
        };
        format!(
            "<details{}><summary><b>{}</b> <span class=\"faint\">{}</span></summary><figure>{}</figure></details>\n",
            if is_uniform { "" } else { " open" },
            Text(&self.title),
            Text(self.step),
            map.markup(&self.title)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_reports::fleet;

    #[test]
    fn a_few_nodes_get_every_number_with_the_failed_one_marked() {
        let slow = |node, gpu| if (node, gpu) == (1, 3) { 12.5 } else { 479.0 };
        let page = section(&fleet(0..2, slow));
        assert_eq!(page.matches(">479<").count(), 15 + 2, "{page}");
        assert_eq!(page.matches("class=\"low\"").count(), 1);
        assert!(page.contains(r#"title="gpu3 SN-1-3">12.5"#), "{page}");
    }

    #[test]
    fn a_thousand_nodes_stay_small_and_the_worst_comes_first() {
        let slow = |node, gpu| {
            if (node, gpu) == (617, 3) {
                12.5
            } else {
                400.0 + f64::from(node % 50)
            }
        };
        let mut report = fleet(0..1000, slow);
        for names_differ in [false, true] {
            let page = section(&report);
            assert!(page.len() < 200_000, "{}", page.len());
            assert_eq!(page.matches("h7").count(), 8000);
            assert_eq!(page.contains("<th>#8"), names_differ);
            let first_row = page
                .split("class=\"heat\"")
                .nth(1)
                .unwrap()
                .lines()
                .nth(1)
                .unwrap();
            assert!(first_row.starts_with("<tr><th>n-617<"), "{first_row}");
            for one in &mut report.measurements {
                one.device.clone_from(&one.part);
            }
        }
    }
}
