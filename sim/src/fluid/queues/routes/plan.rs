//! Collects links, exits and junctions in any order, and then numbers them in the order in which a
//! step visits them. The junctions of one exit end up in a row, so their rates are one slice.

use std::collections::BTreeSet;

use crate::fluid::queues::exit::Exit;
use crate::fluid::queues::link::Link;
use crate::fluid::queues::links::{Links, Source, Stage};

/// The place of a stage along a path. It is 0 for the NICs.
pub(super) type Place = u16;

/// The junction at which all traffic ends. Its exit has the same number, and no links.
pub(super) const ARRIVED: u32 = 0;

/// Traffic that is at one switch or NIC, and goes on in the same way from there.
struct Junction {
    exit: u32,
    job: u32,
    /// Where [`Plan::next`] has the junction that follows it on each way of its exit.
    first_next: u32,
}

pub(super) struct Plan {
    links: Vec<(Place, Link)>,
    exits: Vec<Exit>,
    junctions: Vec<Junction>,
    next: Vec<u32>,
    sources: Vec<Source>,
    /// The job that is being added.
    job: u32,
    most_hops: usize,
}

impl Plan {
    pub(super) fn new(most_hops: usize) -> Self {
        let arrived = Junction {
            exit: ARRIVED,
            job: 0,
            first_next: 0,
        };
        Self {
            links: Vec::new(),
            exits: vec![Exit::default()],
            junctions: vec![arrived],
            next: vec![ARRIVED],
            sources: Vec::new(),
            job: 0,
            most_hops,
        }
    }

    /// How many more hops there may be.
    pub(super) fn room(&self) -> usize {
        self.most_hops.saturating_sub(self.next.len())
    }

    pub(super) fn end_job(&mut self) {
        self.job += 1;
    }

    pub(super) fn link(&mut self, id: u32) -> &mut Link {
        &mut self.links[id as usize].1
    }

    pub(super) fn add_link(&mut self, place: Place, link: Link) -> u32 {
        push(&mut self.links, (place, link))
    }

    pub(super) fn add_exit(&mut self, ways: Vec<(u32, f64)>, is_fork: bool) -> u32 {
        let exit = Exit {
            ways,
            is_fork,
            ..Exit::default()
        };
        push(&mut self.exits, exit)
    }

    /// `next` has the junction that follows it on each way of its `exit`. Returns `None` if there is no room.
    pub(super) fn add_junction(&mut self, exit: u32, next: &[u32]) -> Option<u32> {
        let junction = Junction {
            exit,
            job: self.job,
            first_next: self.next.len() as u32,
        };
        self.next.extend(next);
        (self.room() > 0).then(|| push(&mut self.junctions, junction))
    }

    pub(super) fn add_source(&mut self, source: Source) -> u32 {
        push(&mut self.sources, source)
    }

    pub(super) fn finish(mut self) -> Links {
        let mut of_exits = vec![Vec::new(); self.exits.len()];
        for (id, junction) in self.junctions.iter().enumerate() {
            of_exits[junction.exit as usize].push(id);
        }
        let next = |id: usize, way: usize| {
            self.next[self.junctions[id].first_next as usize + way] as usize
        };
        let stages = self.stages();
        // `ARRIVED` keeps its number.
        let (mut numbers, mut jobs) = (vec![0; self.junctions.len()], vec![0]);
        for &exit in stages.iter().flat_map(|stage| &stage.exits) {
            let (own, first) = (&mut of_exits[exit as usize], jobs.len());
            // Those that go on by the same exit make one strand of a link.
            own.sort_by_key(|&id| (self.junctions[id].job, self.junctions[next(id, 0)].exit));
            for &id in &*own {
                numbers[id] = push(&mut jobs, self.junctions[id].job);
            }
            self.exits[exit as usize].junctions = first..jobs.len();
        }
        for &exit in stages.iter().flat_map(|stage| &stage.exits) {
            for (way, &(link, _)) in self.exits[exit as usize].ways.iter().enumerate() {
                let ends = of_exits[exit as usize].iter().map(|&id| next(id, way));
                let ends = ends.map(|id| (numbers[id], self.junctions[id].exit));
                self.links[link as usize].1.add_feed(exit, way as u32, ends);
            }
        }
        for part in self.sources.iter_mut().flat_map(|own| &mut own.parts) {
            part.junction = numbers[part.junction as usize];
        }
        let links = self.links.into_iter().map(|(_, link)| link);
        Links::new(links.collect(), self.exits, stages, self.sources, jobs)
    }

    /// An exit belongs to the stage of its first link.
    fn stages(&self) -> Vec<Stage> {
        let places: BTreeSet<_> = self.links.iter().map(|own| own.0).collect();
        let stage = |place| {
            let is_here = |&link: &u32| self.links[link as usize].0 == place;
            let leads_here = |&exit: &u32| {
                self.exits[exit as usize]
                    .ways
                    .first()
                    .is_some_and(|way| is_here(&way.0))
            };
            Stage {
                exits: (0..self.exits.len() as u32).filter(leads_here).collect(),
                links: (0..self.links.len() as u32).filter(is_here).collect(),
            }
        };
        places.into_iter().map(stage).collect()
    }
}

/// Adds an item to a list, and gives its number.
fn push<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}
