//! Handles keys that are not unique after every single row, as under a deferred constraint.

use foldhash::HashMap;
use itertools::Itertools;

use crate::model::{Change, Entry, Images, Op, Span};

/// Replaces the changes of a key that two rows shared for a while by their net effect.
///
/// Say row B takes the key 1 before row A gives it up. A consumer keeps one row for each key, so A's delete would remove
/// B. Whenever a transaction fills a key and then vacates it, the row that left may be either one, so that is netted too.
pub fn net_shared_keys(changes: &mut Vec<Change>, entries: &[Entry], images: &Images, transactions: bool) {
    let mut histories: HashMap<(usize, usize, u128), Vec<usize>> = HashMap::default();
    let mut truncations = 0;
    for (index, change) in changes.iter().enumerate() {
        truncations += usize::from(change.op == Some(Op::Truncate));
        if change.keyed {
            histories.entry((truncations, entries[change.entry].layout, change.identity)).or_default().push(index);
        }
    }
    let mut replacements: HashMap<usize, Vec<Change>> = HashMap::default();
    for history in histories.values().filter(|history| history.len() > 1) {
        let Some(shared) = shared_stretch(history, changes, entries, images, transactions) else { continue };
        let stretch = shared.iter().map(|index| changes[*index]).collect_vec();
        let at = stretch.iter().map(|change| change.at).min().unwrap_or(0);
        let nothing = Change { op: None, before: None, after: None, at, ..stretch[stretch.len() - 1] };
        let mut gone = stretch.iter().filter_map(|change| change.before).collect_vec();
        let mut net = vec![nothing];
        for added in stretch.iter().filter_map(|change| change.after) {
            match gone.iter().position(|gone| images.get(*gone) == images.get(added)) {
                Some(cancelled) => drop(gone.remove(cancelled)),
                None => net.push(Change { op: Some(Op::Insert), after: Some(added), ..nothing }),
            }
        }
        net.splice(..0, gone.into_iter().map(|gone| Change { op: Some(Op::Delete), before: Some(gone), ..nothing }));
        replacements.extend(shared.iter().map(|index| (*index, Vec::new())));
        replacements.insert(shared[shared.len() - 1], net);
    }
    if !replacements.is_empty() {
        let replaced =
            changes.iter().enumerate().flat_map(|(index, change)| replacements.remove(&index).unwrap_or(vec![*change]));
        *changes = replaced.collect();
    }
}

/// The part of one key's `history` from the first change that may have shared the key to the last.
fn shared_stretch<'a>(
    history: &'a [usize],
    changes: &[Change],
    entries: &[Entry],
    images: &Images,
    transactions: bool,
) -> Option<&'a [usize]> {
    let image = |span: Option<Span>| span.map(|span| images.get(span));
    let writer = |index: usize| entries[changes[index].entry].writer;
    let (mut arrival, mut stretch) = (None, None);
    for (place, index) in history.iter().enumerate() {
        let change = &changes[*index];
        let gap = place > 0 && image(changes[history[place - 1]].after) != image(change.before);
        let leaves_own =
            transactions && change.after.is_none() && arrival.is_some_and(|at| writer(history[at]) == writer(*index));
        if gap || leaves_own || change.late {
            let first = stretch.map_or(arrival.unwrap_or(0), |(first, _)| first);
            stretch = Some((first, place));
        }
        if change.before.is_none() {
            arrival = Some(place);
        }
    }
    // Later changes of the same rows must cancel against the stretch, so it runs to the end.
    stretch.map(|(first, _)| &history[first..])
}
