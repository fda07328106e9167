//! Sets of positions in a change table, kept as ranges.

use itertools::Itertools;

/// Inclusive ranges of positions, sorted and not touching each other.
pub type Runs = Vec<(u64, u64)>;

/// Merges runs that touch or overlap. They must come in order.
pub fn joined(runs: impl Iterator<Item = (u64, u64)>) -> Runs {
    runs.coalesce(|run, next| if run.1 + 1 >= next.0 { Ok((run.0, next.1.max(run.1))) } else { Err((run, next)) })
        .collect()
}

/// The parts of `runs` that lie past `after`, up to `through`.
pub fn between(runs: &[(u64, u64)], after: u64, through: u64) -> impl Iterator<Item = (u64, u64)> {
    let runs = runs[runs.partition_point(|run| run.1 <= after)..].iter();
    runs.take_while(move |run| run.0 <= through).map(move |run| (run.0.max(after + 1), run.1.min(through)))
}

/// The positions of `runs` that are not in `holes`.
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
