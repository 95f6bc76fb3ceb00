//! What most nodes agree on.

use std::collections::BTreeMap;

/// The commonest value. A tie goes to the greatest, because nodes lose parts and never gain them.
pub fn majority<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    for value in values {
        *counts.entry(value).or_insert(0_usize) += 1;
    }
    let commonest = counts.into_iter().max_by_key(|(_, count)| *count);
    commonest.map(|(value, _)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commonest_wins_and_a_tie_goes_up() {
        assert_eq!(majority([8, 7, 7]), Some(7));
        assert_eq!(majority([8, 7]), Some(8));
        assert_eq!(majority::<u8>([]), None);
    }
}
