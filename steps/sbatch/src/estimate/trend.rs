//! Statistics that one odd run cannot move far.

use flow_slurm_client::Mib;

/// A trend is fitted to this many of the latest peaks, so that it follows a change of pace.
const RECENT: usize = 8;

/// The nearest-rank percentile.
pub(super) fn percentile(sizes: &[Mib], percent: usize) -> Option<Mib> {
    let mut sorted = sizes.to_vec();
    sorted.sort_unstable();
    sorted
        .get((sorted.len() * percent).div_ceil(100).checked_sub(1)?)
        .copied()
}

/// The upper median.
pub(super) fn median<T: Copy + Ord>(values: &[T]) -> Option<T> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted.get(sorted.len() / 2).copied()
}

/// The next peak, if the latest ones clearly rise: four in five of their pairs must. The line is
/// Theil and Sen's, through the median of the pairs' slopes.
pub(super) fn next(peaks: &[Mib]) -> Option<Mib> {
    let recent = &peaks[peaks.len().saturating_sub(RECENT)..];
    let points: Vec<(i128, i128)> = (0..).zip(recent.iter().map(|peak| peak.0.into())).collect();
    let slopes: Vec<i128> = points
        .iter()
        .flat_map(|&(x, y)| {
            points
                .iter()
                .filter(move |later| later.0 > x)
                .map(move |later| (later.1 - y) / (later.0 - x))
        })
        .collect();
    if points.len() < 3 || slopes.iter().filter(|&&slope| slope > 0).count() * 5 < slopes.len() * 4
    {
        return None;
    }
    let (slope, &(last_x, last_y)) = (median(&slopes)?, points.last()?);
    let fitted = median(
        &points
            .iter()
            .map(|(x, y)| y + slope * (last_x - x))
            .collect::<Vec<_>>(),
    )?;
    u64::try_from(fitted.max(last_y) + slope).ok().map(Mib)
}
