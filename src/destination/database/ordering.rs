//! Puts tables that have foreign keys in the order in which they can take new rows.

/// A foreign key between two tables, which are given by their indexes.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub child: usize,
    pub parent: usize,
    /// A child row can be written with a null reference, which is set once the parent row is there.
    pub optional: bool,
}

/// Splits the tables `0..count` into groups, so that no reference leads from one group to another.
pub(super) fn groups(count: usize, references: &[Reference]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = (0..count).map(|table| vec![table]).collect();
    for Reference { child, parent, .. } in references {
        let joined = groups.extract_if(.., |group| group.contains(child) || group.contains(parent)).flatten().collect();
        groups.push(joined);
    }
    groups
}

/// Orders parents before their children. A cycle is broken at an optional reference, if the cycle has one.
pub(super) fn parents_first(mut tables: Vec<usize>, references: &[Reference]) -> Vec<usize> {
    let mut ordered = Vec::new();
    loop {
        let unmet = |table: usize| {
            let unmet = references.iter().filter(|key| key.child == table && key.parent != table);
            unmet.filter(|key| tables.contains(&key.parent)).map(|key| !key.optional).max()
        };
        let Some(next) = (0..tables.len()).min_by_key(|place| unmet(tables[*place])) else { return ordered };
        ordered.push(tables.remove(next));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_broken_where_a_null_is_allowed() {
        let references = [(0, 1, false), (1, 2, false), (2, 1, true), (2, 2, false), (4, 4, true)]
            .map(|(child, parent, optional)| Reference { child, parent, optional });
        let ordered: Vec<_> =
            groups(5, &references).into_iter().map(|group| parents_first(group, &references)).collect();
        assert_eq!(ordered, [vec![3], vec![2, 1, 0], vec![4]]);
    }
}
