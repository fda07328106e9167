//! What to install on a source, and whether what is installed is healthy.

mod consumers;
mod grants;
mod health;
mod install;
mod naming;
pub(crate) mod outdated;
mod remnants;
mod request;
mod restrictions;
mod run;
mod settings;
mod status;
mod uninstall;

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;

use crate::bookkeeping::Capture;
use crate::dialect::Catalog;
use crate::model::TableName;

pub(crate) use consumers::withdraw;
pub use consumers::{drop_consumer, resend};
pub use health::{CaptureHealth, Verdict};
pub use install::{Action, InstallPlan};
pub use request::{Declared, InstallRequest};
pub use restrictions::Restrictions;
pub use run::Script;
pub(crate) use status::stragglers;
pub use status::{ConsumerStatus, Lag, Status, TableStatus};
pub use uninstall::{UninstallPlan, UninstallRequest};

/// Those of `captures` that the command line names.
pub(crate) fn installed(
    source: &mut dyn Catalog,
    mut captures: Vec<Capture>,
    arguments: &[String],
) -> Result<Vec<Capture>> {
    let names = naming::Names::installed(source, captures.iter().map(Capture::name))?;
    let mut chosen = Vec::new();
    for argument in arguments {
        chosen.extend(names.find(argument)?.tables.into_iter().map(|listed| listed.name.clone()));
    }
    captures.retain(|capture| chosen.contains(capture.name()));
    Ok(captures)
}

/// As [`installed`], by id, and passing over the arguments that name nothing any more.
pub(crate) fn matching(
    source: &mut dyn Catalog,
    captures: &BTreeMap<i64, TableName>,
    arguments: &[String],
) -> Result<Vec<i64>> {
    let names = naming::Names::installed(source, captures.values())?;
    let found = arguments.iter().filter_map(|argument| names.find(argument).ok()).flat_map(|found| found.tables);
    let chosen: std::collections::HashSet<_> = found.map(|listed| &listed.name).collect();
    Ok(captures.iter().filter(|(_, name)| chosen.contains(name)).map(|(id, _)| *id).collect())
}

/// The tables that the command line names, captured or not.
pub(crate) fn named(source: &mut dyn Catalog, arguments: &[String]) -> Result<Vec<TableName>> {
    let (names, mut chosen) = (naming::Names::all(source)?, Vec::new());
    for argument in arguments {
        let found = names.find(argument)?;
        let plain = found
            .tables
            .iter()
            .filter(|listed| !found.by_pattern || listed.unfit.as_ref().or(listed.covered.as_ref()).is_none());
        chosen.extend(plain.map(|listed| listed.name.clone()));
    }
    Ok(chosen.into_iter().unique().collect())
}
