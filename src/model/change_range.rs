//! Names the exact rows that a batch read from a change table, and works out which of them can be purged.

use std::any::Any;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Acknowledged;
use super::runs::{between, joined, without};

/// Which rows of a change table had been committed at some moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Committed {
    /// The rows whose transaction is visible in this snapshot.
    Snapshot(String),
    /// The rows at these inclusive ranges of positions.
    Runs(#[serde(with = "super::packed_runs")] Vec<(u64, u64)>),
}

/// Exactly the rows that a batch read from one change table, and so the rows to purge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeRange {
    pub capture: i64,
    /// The change table's base name.
    pub change_table: String,
    pub after: u64,
    pub through: u64,
    pub committed: Committed,
    pub rows: u64,
    /// The cut found no row past this range. It is set only where that makes the next cut cheaper.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_cut: bool,
    /// The cut found no row below this position, not even a row that the consumer had acknowledged.
    #[serde(skip)]
    pub floor: u64,
    /// What the dialect that made the cut knows of where the rows lie. Rows can move, so this is never stored.
    #[serde(skip)]
    pub location: Option<Arc<dyn Any + Send + Sync>>,
    /// Narrows the range to the rows that each of these other consumers has too.
    #[serde(skip)]
    pub also: Vec<Acknowledged>,
}

impl ChangeRange {
    pub fn new(change_table: String, after: u64, through: u64, committed: Committed, rows: u64) -> Self {
        Self {
            capture: 0,
            change_table,
            after,
            through,
            committed,
            rows,
            ends_cut: false,
            floor: 0,
            location: None,
            also: Vec::new(),
        }
    }

    /// The part of this range that lies past `after`, up to `through`, and has `rows` rows.
    pub fn part(&self, after: u64, through: u64, rows: u64) -> Self {
        let committed = match &self.committed {
            Committed::Runs(runs) => Committed::Runs(between(runs, after, through).collect()),
            snapshot => snapshot.clone(),
        };
        let ends_cut = self.ends_cut && through == self.through;
        Self {
            ends_cut,
            floor: self.floor,
            location: self.location.clone(),
            ..Self::new(self.change_table.clone(), after, through, committed, rows)
        }
    }
}

impl Acknowledged {
    /// Acknowledges `range`. Returns the part of it that all the `others` have acknowledged too, which can now be
    /// purged.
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

    /// The acknowledged rows, as ranges of the change table that has this base name.
    pub fn ranges(&self, capture: i64, change_table: &str) -> Vec<ChangeRange> {
        let runs = self.runs.last().map(|last| (last.1, Committed::Runs(self.runs.clone())));
        let steps = self.steps.iter().map(|(through, snapshot)| (*through, Committed::Snapshot(snapshot.clone())));
        let range = |(through, committed)| ChangeRange {
            capture,
            ..ChangeRange::new(change_table.to_owned(), 0, through, committed, 0)
        };
        runs.into_iter().chain(steps).map(range).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_parts_of_a_range_divide_its_rows_between_them() {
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
