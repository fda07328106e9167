//! What one consumer has of a change table while the rows stay for the sake of others.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{ChangeRange, Committed};

/// Inclusive ranges of positions, in order and apart.
pub type Runs = Vec<(u64, u64)>;

/// An engine uses one of the two fields, as its cuts do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Acknowledged {
    #[serde(skip_serializing_if = "Vec::is_empty", with = "super::packed_runs")]
    pub runs: Runs,
    /// Each stands for the rows up to a position that a snapshot sees.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<(u64, String)>,
}

impl Acknowledged {
    pub const NOTHING: &Acknowledged = &Acknowledged { runs: Vec::new(), steps: Vec::new() };

    pub fn is_empty(&self) -> bool {
        self == Self::NOTHING
    }

    /// A snapshot of whose rows it has every one.
    pub fn whole(&self) -> Option<&str> {
        self.steps.iter().find(|(through, _)| *through == u64::MAX).map(|(_, snapshot)| &**snapshot)
    }

    /// Adds `range`, and returns the part of it that all the `others` have too, which is to be purged.
    pub fn share(&mut self, range: &ChangeRange, others: &mut [&mut Acknowledged]) -> Option<ChangeRange> {
        match &range.committed {
            Committed::Runs(runs) => {
                let shared =
                    others.iter().fold(runs.clone(), |runs, other| without(&runs, &without(&runs, &other.runs)));
                others.iter_mut().for_each(|other| other.runs = without(&other.runs, &shared));
                self.runs.retain(|run| run.1 >= range.floor);
                self.runs = joined(std::mem::take(&mut self.runs).into_iter().merge(without(runs, &shared)));
                (!shared.is_empty()).then(|| ChangeRange { committed: Committed::Runs(shared), ..range.clone() })
            }
            Committed::Snapshot(snapshot) => {
                // A drain reads from the start, and a later snapshot sees all that an earlier one did.
                if !others.is_empty() || range.ends_cut {
                    let reached = if range.ends_cut { u64::MAX } else { range.through };
                    self.steps.retain(|(through, _)| *through > reached);
                    self.steps.push((reached, snapshot.clone()));
                }
                let reached = |other: &&mut Acknowledged| other.steps.iter().any(|(through, _)| *through > range.after);
                let also = || others.iter().map(|other| (**other).clone()).collect();
                others.iter().all(reached).then(|| ChangeRange { also: also(), ..range.clone() })
            }
        }
    }

    /// The same rows, as what a drain could have read from the change table of that stem.
    pub fn ranges(&self, capture: i64, stem: &str) -> Vec<ChangeRange> {
        let runs = self.runs.last().map(|last| (last.1, Committed::Runs(self.runs.clone())));
        let steps = self.steps.iter().map(|(through, snapshot)| (*through, Committed::Snapshot(snapshot.clone())));
        let range = |(through, committed)| ChangeRange {
            capture,
            ..ChangeRange::new(stem.to_owned(), 0, through, committed, 0)
        };
        runs.into_iter().chain(steps).map(range).collect()
    }
}

/// Merges the runs that touch, which come in order.
pub fn joined(runs: impl Iterator<Item = (u64, u64)>) -> Runs {
    runs.coalesce(|run, next| if run.1 + 1 >= next.0 { Ok((run.0, next.1.max(run.1))) } else { Err((run, next)) })
        .collect()
}

/// The parts of `runs` that lie past `after`, up to `through`.
pub fn between(runs: &[(u64, u64)], after: u64, through: u64) -> impl Iterator<Item = (u64, u64)> {
    let runs = runs[runs.partition_point(|run| run.1 <= after)..].iter();
    runs.take_while(move |run| run.0 <= through).map(move |run| (run.0.max(after + 1), run.1.min(through)))
}

pub fn without(runs: &[(u64, u64)], holes: &[(u64, u64)]) -> Runs {
    let mut rest = Vec::new();
    for &(mut first, last) in runs {
        let reaching = &holes[holes.partition_point(|hole| hole.1 < first)..];
        for hole in reaching.iter().take_while(|hole| hole.0 <= last) {
            rest.extend((hole.0 > first).then(|| (first, hole.0 - 1)));
            first = hole.1 + 1;
        }
        rest.extend((first <= last).then_some((first, last)));
    }
    rest
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_parts_of_an_extent_share_its_rows_out() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..500 {
            let runs = joined((1..40).filter(|_| rng.bool()).map(|id| (id, id)));
            let (whole, middle) =
                (ChangeRange::new(String::new(), 0, 40, Committed::Runs(runs.clone()), 0), rng.u64(1..40));
            for (part, outside) in
                [(whole.part(0, middle, 0), (middle + 1, 40)), (whole.part(middle, 40, 0), (0, middle))]
            {
                assert_eq!(part.committed, Committed::Runs(without(&runs, &[outside])));
            }
        }
    }

    #[test]
    fn a_row_is_purged_just_when_the_last_consumer_takes_it() {
        let mut rng = fastrand::Rng::with_seed(5);
        let ids = |runs: &[(u64, u64)]| runs.iter().flat_map(|run| run.0..=run.1).collect::<BTreeSet<_>>();
        for _ in 0..200 {
            let mut acknowledged = [(); 3].map(|()| Acknowledged::default());
            let (mut sent, mut purged) = ([(); 3].map(|()| BTreeSet::new()), BTreeSet::new());
            for _ in 0..20 {
                let turn = rng.usize(..3);
                acknowledged.swap(0, turn);
                sent.swap(0, turn);
                let runs = joined((1..40).filter(|id| !sent[0].contains(id) && rng.bool()).map(|id| (id, id)));
                sent[0].extend(ids(&runs));
                let [own, second, third] = &mut acknowledged;
                let range = ChangeRange::new(String::new(), 0, 40, Committed::Runs(runs), 0);
                if let Some(ChangeRange { committed: Committed::Runs(runs), .. }) =
                    own.share(&range, &mut [second, third])
                {
                    purged.extend(ids(&runs));
                }
                assert_eq!(purged, &(&sent[0] & &sent[1]) & &sent[2]);
                acknowledged
                    .iter()
                    .zip(&sent)
                    .for_each(|(acknowledged, sent)| assert_eq!(ids(&acknowledged.runs), sent - &purged));
            }
        }
    }
}
