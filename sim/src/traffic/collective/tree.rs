//! The double binary tree of an all-reduce.

/// Where a piece came from, as the one who receives it sees it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Via {
    /// From the rank before it in a ring, or from its parent.
    Onward,
    LowerChild,
    HigherChild,
}

/// One of two binary trees, laid out so that a rank with children in one is a leaf of the other.
///
/// Positions count from 1, in order. A position's height is its number of trailing zero bits.
#[derive(Clone, Copy)]
pub(super) struct Tree {
    pub(super) ranks: u32,
    pub(super) second: bool,
}

impl Tree {
    fn position(self, rank: u32) -> u32 {
        (rank + u32::from(self.second)) % self.ranks + 1
    }

    fn rank(self, position: u32) -> u32 {
        (position - 1 + self.ranks - u32::from(self.second)) % self.ranks
    }

    pub(super) fn parent(self, rank: u32) -> Option<(u32, Via)> {
        let own = self.position(rank);
        if own == 1 << self.ranks.ilog2() {
            return None;
        }
        let above = |position: u32| {
            let bit = 1 << position.trailing_zeros();
            (position ^ bit) | (bit << 1)
        };
        let parent = std::iter::successors(Some(above(own)), |&position| Some(above(position)))
            .find(|&position| position <= self.ranks)?;
        Some((
            self.rank(parent),
            if own < parent {
                Via::LowerChild
            } else {
                Via::HigherChild
            },
        ))
    }

    pub(super) fn children(self, rank: u32) -> impl Iterator<Item = u32> {
        let own = self.position(rank);
        let mut distances = (0..own.trailing_zeros()).rev().map(|height| 1 << height);
        let lower = distances.clone().next().map(|distance| own - distance);
        let higher = distances
            .find(|distance| own + distance <= self.ranks)
            .map(|distance| own + distance);
        lower
            .into_iter()
            .chain(higher)
            .map(move |position| self.rank(position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tree_joins_every_rank_and_none_has_children_in_both() {
        for ranks in 2..70 {
            let trees = [false, true].map(|second| Tree { ranks, second });
            for tree in trees {
                assert_eq!(
                    (0..ranks)
                        .filter(|&rank| tree.parent(rank).is_none())
                        .count(),
                    1
                );
                let mut edges = 0;
                for (rank, child) in
                    (0..ranks).flat_map(|rank| tree.children(rank).map(move |child| (rank, child)))
                {
                    assert_eq!(tree.parent(child).unwrap().0, rank, "{ranks} ranks");
                    edges += 1;
                }
                assert_eq!(edges, ranks - 1);
            }
            assert!((0..ranks).all(|rank| {
                trees
                    .iter()
                    .any(|tree| tree.children(rank).next().is_none())
            }));
        }
    }
}
