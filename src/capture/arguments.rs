//! Resolves a command's table arguments, which are names or patterns.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use itertools::Itertools;

use super::naming::Names;
use crate::bookkeeping::Capture;
use crate::dialect::Catalog;
use crate::model::TableName;

/// Keeps the captures that `arguments` name. An argument that names no captured table is an error.
pub(crate) fn installed(
    source: &mut dyn Catalog,
    mut captures: Vec<Capture>,
    arguments: &[String],
) -> Result<Vec<Capture>> {
    let names = Names::installed(source, captures.iter().map(Capture::name))?;
    let mut chosen = Vec::new();
    for argument in arguments {
        chosen.extend(names.find(argument)?.tables.into_iter().map(|listed| listed.name.clone()));
    }
    captures.retain(|capture| chosen.contains(capture.name()));
    Ok(captures)
}

/// As [`installed`], but returns capture ids, and ignores an argument that no longer names a table.
pub(crate) fn matching(
    source: &mut dyn Catalog,
    captures: &BTreeMap<i64, TableName>,
    arguments: &[String],
) -> Result<Vec<i64>> {
    let names = Names::installed(source, captures.values())?;
    let found = arguments.iter().filter_map(|argument| names.find(argument).ok()).flat_map(|found| found.tables);
    let chosen: HashSet<_> = found.map(|listed| &listed.name).collect();
    Ok(captures.iter().filter(|(_, name)| chosen.contains(name)).map(|(id, _)| *id).collect())
}

/// The tables that the command line names, captured or not.
pub(crate) fn named(source: &mut dyn Catalog, arguments: &[String]) -> Result<Vec<TableName>> {
    let names = Names::all(source)?;
    let mut chosen = Vec::new();
    for argument in arguments {
        let found = names.find(argument)?;
        let capturable = found
            .tables
            .iter()
            .filter(|listed| !found.by_pattern || listed.unfit.as_ref().or(listed.covered.as_ref()).is_none());
        chosen.extend(capturable.map(|listed| listed.name.clone()));
    }
    Ok(chosen.into_iter().unique().collect())
}
