//! Designs the spines and cores of a fat tree with any oversubscription.

use super::{Builder, MAX_RADIX};
use crate::error::Error;

/// The radix that is tried first where none is given. It is that of an NDR InfiniBand switch.
const USUAL_RADIX: u32 = 64;

/// The sizes of a tree that can be built.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tree {
    pub(crate) radix: u32,
    pub(crate) leaf: Leaf,
    tapering: f64,
}

/// How many leaves there are, and the most terminals that one has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leaf {
    pub(crate) count: u32,
    pub(crate) terminals: u32,
}

fn uplinks(terminals: u32, tapering: f64) -> u32 {
    // A ratio such as 5/3 can only be written roughly.
    (f64::from(terminals) / tapering * 0.999).ceil() as u32
}

impl Tree {
    /// `leaves` is told how many terminals fit on a leaf, and answers with the leaves that it needs.
    /// Without a `radix`, the smallest of 64, 128 and so on that is enough is taken.
    pub(crate) fn fit(
        radix: Option<u32>,
        tapering: f64,
        leaves: impl Fn(u32) -> Option<Leaf>,
    ) -> Result<Self, Error> {
        let with = |radix: u32| {
            let most = (1..radix).rfind(|&down| down + uplinks(down, tapering) <= radix)?;
            let leaf = leaves(most).filter(|leaf| leaf.count <= radix * (radix / 2))?;
            Some(Self {
                radix,
                leaf,
                tapering,
            })
        };
        let mut larger = (USUAL_RADIX.ilog2()..=MAX_RADIX.ilog2()).map(|power| 1 << power);
        let Some(radix) = radix else {
            return larger.find_map(with).ok_or_else(|| {
                Error::new(format!(
                    "three levels of {MAX_RADIX}-port switches cannot hold this cluster with an oversubscription of {tapering}"
                ))
            });
        };
        with(radix).ok_or_else(|| {
            let message = format!(
                "three levels of {radix}-port switches cannot hold this cluster with an oversubscription of {tapering}"
            );
            match larger.find_map(with) {
                Some(tree) => Error::new(message).hint(format!("set `switch_radix` to {}", tree.radix)),
                None => Error::new(message),
            }
        })
    }

    /// The uplinks of a leaf, and the share of a terminal's speed at which each runs. That is below
    /// 1 where whole cables cannot give the ratio that was asked for.
    pub(crate) fn uplinks(&self) -> (u32, f64) {
        let count = uplinks(self.leaf.terminals, self.tapering);
        let share = f64::from(self.leaf.terminals) / self.tapering / f64::from(count);
        (count, if share > 0.998 { 1.0 } else { share })
    }

    /// Adds one level above the `leaves`, or two if a spine has too few ports for them all. Only
    /// the leaves are oversubscribed. With `named`, the new switches are called `spine-N` and `core-N`.
    pub(crate) fn stack(&self, builder: &mut Builder, leaves: &[usize], rate: f64, named: bool) {
        let (uplinks, share) = self.uplinks();
        let mut counts = [0, 0];
        let mut add = |builder: &mut Builder, level: usize, count: u32| -> Vec<usize> {
            let numbers = counts[level]..counts[level] + count;
            counts[level] = numbers.end;
            let name = |number| named.then(|| format!("{}-{number}", ["spine", "core"][level]));
            numbers.map(|n| builder.switch(name(n), None)).collect()
        };
        let join = |builder: &mut Builder, a, b| builder.join([(a, None), (b, None)], rate * share);
        // As many links between a top switch and each part below it as its ports allow.
        let links_to_each = |parts: usize| {
            let most = self.radix / parts as u32;
            (1..=most).rfind(|&links| uplinks.is_multiple_of(links))
        };
        if leaves.len() == 1 {
            return;
        }
        if let Some(links) = links_to_each(leaves.len()) {
            let spines = add(builder, 0, uplinks / links);
            for (&leaf, up) in leaves
                .iter()
                .flat_map(|l| (0..uplinks).map(move |up| (l, up)))
            {
                join(builder, leaf, spines[(up / links) as usize]);
            }
            return;
        }
        let half = self.radix / 2;
        let pods = leaves.chunks(half as usize);
        let links = links_to_each(pods.len()).unwrap_or(1);
        let cores = add(builder, 1, uplinks / links * half);
        for pod in pods {
            for (place, spine) in (0..).zip(add(builder, 0, uplinks)) {
                let own_cores = &cores[(place / links * half) as usize..][..half as usize];
                for &other in pod.iter().chain(own_cores) {
                    join(builder, spine, other);
                }
            }
        }
    }
}
