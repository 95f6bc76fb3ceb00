//! All the figures of one metric of one step, and how much they differ by chance.

use flow_engine::Better;
use indexmap::IndexMap;

use super::baseline::Figure;

/// Where a figure was measured. Figures of two runs are compared if they have the same place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place<'a> {
    pub(super) node: Option<&'a str>,
    pub(super) group: Option<&'a str>,
    pub(super) device: Option<&'a str>,
    /// Tells apart the rows of one step that have the same name.
    repeat: usize,
}

pub(super) type Series<'a> = IndexMap<Place<'a>, &'a Figure>;

/// Sorts figures by their step and metric.
pub(super) fn by_metric(figures: &[Figure]) -> IndexMap<(&str, &str), Series<'_>> {
    let mut all: IndexMap<_, Series<'_>> = IndexMap::new();
    let mut repeats: IndexMap<_, usize> = IndexMap::new();
    for figure in figures {
        let one = &figure.measurement;
        let metric = (&*one.step, &*one.metric);
        let mut place = Place {
            node: one.node.as_deref(),
            group: one.group.as_deref().filter(|_| one.node.is_none()),
            device: one.device.as_deref(),
            repeat: 0,
        };
        let series = all.entry(metric).or_default();
        if series.contains_key(&place) {
            let repeat = repeats.entry((metric, place)).or_default();
            *repeat += 1;
            place.repeat = *repeat;
        }
        series.insert(place, figure);
    }
    all
}

/// The figures from the worst to the best.
pub(super) fn worst_first<'a>(series: &Series<'a>, better: Option<Better>) -> Vec<&'a Figure> {
    let mut figures: Vec<&Figure> = series.values().copied().collect();
    figures.sort_by(|a, b| a.value().total_cmp(&b.value()));
    if better == Some(Better::Lower) {
        figures.reverse();
    }
    figures
}

/// The change that one device may show by chance, judged by how the `changes` of all scatter.
/// Each is a fraction, and is negative if it is for the worse.
///
/// If the bandwidths of 8,000 NICs each vary by 3% from night to night, hundreds fall by more than
/// 5% every night. Five standard deviations leave about one false alarm in a year of nights.
///
/// Chance scatters figures both ways, while a fault or a repair moves them one way. So the estimate
/// uses the narrower side of the median, and a faulty third of the fleet does not widen it.
pub(super) fn scatter(mut changes: Vec<f64>, least_noise: f64) -> f64 {
    const FEWEST_PEERS: usize = 16;
    /// The distance from the median to a quartile of a normal distribution, in standard deviations.
    const QUARTILE: f64 = 0.6745;
    /// However much a fleet scatters, a figure that has halved is reported.
    const MOST: f64 = 0.4;
    changes.retain(|change| change.is_finite());
    if changes.len() < FEWEST_PEERS {
        return 0.0;
    }
    changes.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarters| changes[changes.len() * quarters / 4]);
    let deviation = (median - low).min(high - median) / QUARTILE;
    let peers = f64::from(u32::try_from(changes.len()).unwrap_or(u32::MAX));
    // The median of many figures varies far less than each of them. If it has fallen by more than
    // that, the whole fleet got worse, and scatter is no excuse for any part of it.
    let fall = (-median).max(0.0);
    if fall > least_noise.max(4.0 * deviation / peers.sqrt()) {
        return 0.0;
    }
    (fall + 5.0 * deviation).min(MOST)
}
