//! A value for each device of each node.
//!
//! A few nodes get a table of numbers. Many get strips of small cells, in which a bad one stands
//! out, and below them that table for the worst nodes.

use flow_engine::Figure;

use super::markup::{Text, each, float};

type Row = (String, Vec<Option<f64>>);

const MOST_IN_TABLE: usize = 16;
const NODES_IN_STRIP: usize = 125;
const CELL: f64 = 8.0;
const CAPTION: f64 = 20.0;

pub(super) fn heat_map(figure: &Figure, columns: &[String], rows: &[Row]) -> String {
    let best = rows
        .iter()
        .flat_map(|(_, values)| values)
        .flatten()
        .copied()
        .fold(f64::MIN_POSITIVE, f64::max);
    let scale = Scale {
        figure,
        columns,
        best,
    };
    let floor = figure
        .floor
        .map(|floor| format!(" Red is below {floor:.1}."))
        .unwrap_or_default();
    let legend = format!(
        "<p class=\"faint\">In {}; the stronger the blue, the higher.{floor}</p>",
        Text(&figure.unit)
    );
    if rows.len() <= MOST_IN_TABLE {
        return legend + &scale.table(rows.iter());
    }
    let lowest = |(_, values): &Row| {
        values
            .iter()
            .map(|value| value.unwrap_or(f64::NEG_INFINITY))
            .fold(f64::INFINITY, f64::min)
    };
    let mut worst: Vec<&Row> = rows.iter().collect();
    worst.sort_by(|a, b| lowest(a).total_cmp(&lowest(b)));
    format!(
        "{legend}{}<p class=\"faint\">Each column above is a node, and each row a device; an empty cell was not measured. The {MOST_IN_TABLE} lowest of {} nodes:</p>{}",
        scale.strips(rows),
        rows.len(),
        scale.table(worst.into_iter().take(MOST_IN_TABLE))
    )
}

struct Scale<'a> {
    figure: &'a Figure,
    columns: &'a [String],
    best: f64,
}

impl Scale<'_> {
    fn class(&self, value: Option<f64>) -> &'static str {
        match value {
            None => "none",
            Some(value) if self.figure.floor.is_some_and(|floor| value < floor) => "low",
            Some(_) => "",
        }
    }

    /// From 0 to 1. Healthy values lie close together, so the top of the range is stretched.
    fn share(&self, value: Option<f64>) -> f64 {
        value.map_or(0.0, |value| (value / self.best).clamp(0.0, 1.0).powi(4))
    }

    fn table<'r>(&self, rows: impl Iterator<Item = &'r Row>) -> String {
        let titles = each(self.columns, |column| format!("<th>{}", Text(column)));
        let rows = each(rows, |(node, values)| {
            let cells = each(values, |value| {
                format!(
                    r#"<td class="{}" style="--share:{:.2}">{}"#,
                    self.class(*value),
                    self.share(*value),
                    number(*value)
                )
            });
            format!("<tr><th>{}{cells}</tr>\n", Text(node))
        });
        format!(
            "<div class=\"wide\"><table class=\"heat\"><tr><th>{titles}</tr>\n{rows}</table></div>"
        )
    }

    fn strips(&self, rows: &[Row]) -> String {
        let pitch = CAPTION + CELL * float(self.columns.len());
        let strips = each(rows.chunks(NODES_IN_STRIP).enumerate(), |(index, strip)| {
            let (first, last) = (Text(&strip[0].0), Text(&strip[strip.len() - 1].0));
            let cells = each(strip.iter().enumerate(), |(column, row)| {
                self.node(column, row)
            });
            format!(
                r#"<g transform="translate(0 {})"><text class="faint" y="15">{first} to {last}</text>{cells}</g>"#,
                pitch * float(index)
            )
        });
        let (width, height) = (
            CELL * float(NODES_IN_STRIP),
            pitch * float(rows.len().div_ceil(NODES_IN_STRIP)),
        );
        format!(
            r#"<div class="wide"><svg role="img" aria-label="{}" width="{width}" height="{height}">{strips}</svg></div>"#,
            Text(&self.figure.title)
        )
    }

    fn node(&self, column: usize, (node, values): &Row) -> String {
        let tip = each(self.columns.iter().zip(values), |(device, value)| {
            format!("\n{} {}", Text(device), number(*value))
        });
        let cells = each(values.iter().enumerate(), |(row, value)| {
            let class = self.class(*value);
            let strength = if class.is_empty() {
                0.15 + 0.4 * self.share(*value)
            } else {
                1.0
            };
            let (x, y, side) = (
                CELL * float(column),
                CAPTION + CELL * float(row),
                CELL - 1.0,
            );
            format!(
                r#"<rect class="cell {class}" x="{x}" y="{y}" width="{side}" height="{side}" opacity="{strength:.2}"/>"#
            )
        });
        format!("<g><title>{}{tip}</title>{cells}</g>", Text(node))
    }
}

fn number(value: Option<f64>) -> String {
    value.map_or_else(|| "–".to_owned(), |value| format!("{value:.1}"))
}
