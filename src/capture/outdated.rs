//! Warns of faults in the triggers and grants of an earlier release, which running `install` again repairs.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::bookkeeping::{Capture, Format};
use crate::dialect::TriggerReview;

const WHOLE_TABLE_GRANTED: &str = "the roles of --grant can read excluded columns";
const MOST_NAMES: usize = 3;

/// One warning for each fault.
pub(crate) fn warnings(source: &dyn TriggerReview, format: &Format, captures: &[Capture]) -> Vec<String> {
    let mut tables: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for capture in captures {
        let captured_schema = &capture.current().captured_schema;
        if captured_schema.is_outdated() {
            let exposed = !captured_schema.hidden.is_empty() && !format.grantees.is_empty();
            for fault in source.known_fault(captured_schema).into_iter().chain(exposed.then_some(WHOLE_TABLE_GRANTED)) {
                tables.entry(fault).or_default().push(capture.name());
            }
        }
    }
    let warning = |(fault, names): (&str, Vec<_>)| {
        let more = names.len().saturating_sub(MOST_NAMES);
        let more = if more == 0 { String::new() } else { format!(" and {more} more") };
        let names = names.iter().take(MOST_NAMES).join(", ");
        format!("an earlier rowtap installed capture on {names}{more}, with a fault: {fault}; run `rowtap install`")
    };
    tables.into_iter().map(warning).collect()
}
