//! Turns the arguments of `install` into tables and their settings.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;

use super::naming::{self, Names};
use crate::bookkeeping::Settings;
use crate::dialect::Catalog;
use crate::fault::usage;
use crate::model::word::{self, Word};
use crate::model::{Table, TableName};

/// Each field holds text as the command line takes it.
#[derive(Debug, Default)]
pub struct InstallRequest {
    pub tables: Vec<String>,
    pub all: bool,
    /// `TABLE.COLUMN`
    pub exclude: Vec<String>,
    /// `TABLE.COLUMN`
    pub include: Vec<String>,
    /// `TABLE=COLUMN,COLUMN`
    pub keys: Vec<String>,
    /// `TABLE=CONDITION`
    pub filters: Vec<String>,
    /// Roles that may drain.
    pub grant: Vec<String>,
    pub no_snapshot: bool,
    /// The plan will only be printed.
    pub dry_run: bool,
    /// Only the plan's differences are wanted, so the user needs no right to run the plan.
    pub check: bool,
    /// The tables of `rowtap.toml`. They are installed unless the command line names others.
    pub declared: BTreeMap<String, Declared>,
}

/// One table in `rowtap.toml`. Removing a setting from the file does not undo it in the database.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declared {
    key: Option<Vec<String>>,
    exclude: Vec<String>,
    #[serde(rename = "where")]
    filter: Option<String>,
    snapshot: Option<bool>,
}

impl Declared {
    pub(super) fn restricts(&self) -> bool {
        !self.exclude.is_empty() || self.filter.is_some()
    }
}

/// What the arguments ask of one table's columns.
#[derive(Default)]
pub(super) struct Edits {
    exclude: Vec<Word>,
    include: Vec<Word>,
    key: Option<Vec<Word>>,
    filter: Option<String>,
    no_snapshot: bool,
}

/// How a table came to be selected.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Chosen {
    /// By `--all` or a pattern. A table that cannot be captured is skipped.
    #[default]
    Implicitly,
    /// By its own name. A table that cannot be captured fails the install.
    ByName,
}

/// The tables that an install is about.
#[derive(Default)]
pub(super) struct Selection {
    pub tables: BTreeMap<TableName, Chosen>,
    pub skipped: BTreeMap<TableName, String>,
    pub edits: BTreeMap<TableName, Edits>,
    /// The selected tables that `rowtap.toml` lists.
    pub declared: BTreeSet<TableName>,
}

impl InstallRequest {
    /// The command line selects no table.
    pub(super) fn is_bare(&self) -> bool {
        self.tables.is_empty() && !self.all
    }

    pub(super) fn select(&self, source: &mut dyn Catalog, installed: &BTreeSet<TableName>) -> Result<Selection> {
        let names = Names::all(source)?;
        let mut selection = Selection::default();
        let mut chosen: Vec<_> =
            names.tables.iter().filter(|_| self.all).map(|listed| (listed, Chosen::Implicitly)).collect();
        for argument in self.tables.iter().chain(self.declared.keys().filter(|_| self.is_bare())) {
            let found = names.find(argument)?;
            let how = if found.by_pattern { Chosen::Implicitly } else { Chosen::ByName };
            chosen.extend(found.tables.iter().map(|listed| (*listed, how)));
        }
        for (listed, how) in chosen {
            let named = how == Chosen::ByName;
            match (&listed.unfit, &listed.covered) {
                (Some(what), _) if named => bail!("\"{}\" is {what}; name the tables that hold its rows", listed.name),
                (Some(reason), _) | (None, Some(reason)) if !named && !installed.contains(&listed.name) => {
                    selection.skipped.insert(listed.name.clone(), format!("it is {reason}"));
                }
                _ if named => _ = selection.tables.insert(listed.name.clone(), Chosen::ByName),
                _ => _ = selection.tables.entry(listed.name.clone()).or_default(),
            }
        }
        selection.skipped.retain(|name, _| !selection.tables.contains_key(name));

        for (argument, declared) in &self.declared {
            for listed in names.find(argument).into_iter().flat_map(|found| found.tables) {
                if selection.tables.contains_key(&listed.name) {
                    selection.edits.entry(listed.name.clone()).or_default().declare(declared);
                    selection.declared.insert(listed.name.clone());
                }
            }
        }

        let mut edit = |flag: &str, table: &str, change: &dyn Fn(&mut Edits)| {
            let found = names.find(table)?;
            ensure!(!found.by_pattern, usage(format!("{flag} takes one table's name, not the pattern \"{table}\"")));
            let name = &found.tables[0].name;
            let is_captured = installed.contains(name) || selection.tables.contains_key(name);
            ensure!(
                is_captured,
                "{flag} names table \"{name}\", which is not captured; add it to the tables to install"
            );
            change(selection.edits.entry(name.clone()).or_default());
            Ok(())
        };
        for argument in &self.exclude {
            let (table, column) = table_and_column("--exclude-column", argument)?;
            edit("--exclude-column", &table, &|edits| edits.exclude.extend(word::words(column, '.')))?;
        }
        for argument in &self.include {
            let (table, column) = table_and_column("--include-column", argument)?;
            edit("--include-column", &table, &|edits| edits.include.extend(word::words(column, '.')))?;
        }
        for argument in &self.keys {
            let [table, columns] = word::split(argument, '=')[..] else {
                bail!(usage(format!("--key takes TABLE=COLUMN or TABLE=COLUMN,COLUMN, not \"{argument}\"")));
            };
            edit("--key", table, &|edits| edits.key = Some(word::words(columns, ',')))?;
        }
        for argument in &self.filters {
            let table = word::split(argument, '=')[0];
            let condition = argument.trim_start()[table.len()..].trim_start().strip_prefix('=');
            let condition =
                condition.ok_or_else(|| usage(format!("--where takes TABLE=CONDITION, not \"{argument}\"")))?;
            edit("--where", table, &|edits| edits.filter = Some(condition.to_owned()))?;
        }
        Ok(selection)
    }
}

fn table_and_column<'a>(flag: &str, argument: &'a str) -> Result<(String, &'a str)> {
    let pieces = word::split(argument, '.');
    let (column, table) = pieces
        .split_last()
        .filter(|(_, table)| !table.is_empty())
        .ok_or_else(|| usage(format!("{flag} takes TABLE.COLUMN, not \"{argument}\"")))?;
    Ok((table.join("."), column))
}

impl Edits {
    /// Adds the settings that `rowtap.toml` gives the table.
    pub fn declare(&mut self, declared: &Declared) {
        let column = |name: &String| word::words(name, '\0');
        self.exclude.extend(declared.exclude.iter().flat_map(column));
        self.key = declared.key.as_ref().map(|key| key.iter().flat_map(column).collect()).or(self.key.take());
        self.filter = declared.filter.clone().or(self.filter.take());
        self.no_snapshot |= declared.snapshot == Some(false);
    }

    /// Describes each of `settings` that these edits do not ask for.
    pub fn surplus(&self, table: &Table, settings: &Settings) -> Vec<String> {
        let unasked =
            |name: &&String| table.column(name).is_some() && !self.exclude.iter().any(|word| word.matches(name, false));
        let excluded = settings.excluded.iter().filter(unasked).map(|name| format!("excludes column \"{name}\""));
        let key =
            settings.key.as_ref().filter(|_| self.key.is_none()).map(|key| format!("has the key ({})", key.join(", ")));
        let filter = settings
            .filter
            .as_ref()
            .filter(|_| self.filter.is_none())
            .map(|filter| format!("has the filter `{filter}`"));
        excluded.chain(key).chain(filter).collect()
    }

    pub fn apply(&self, source: &mut dyn Catalog, table: &Table, settings: &mut Settings) -> Result<()> {
        let excluded = self.restrict(table, settings)?;
        let included = columns(table, &self.include)?;
        settings.no_snapshot |= self.no_snapshot;
        if let Some(both) = excluded.iter().find(|name| included.contains(name)) {
            bail!(usage(format!(
                "column \"{both}\" of table \"{}\" is both excluded and included; choose one",
                table.name
            )));
        }
        settings.withheld.retain(|name| !included.contains(name));
        settings.excluded.retain(|name| !included.contains(name));
        if let Some(key) = &self.key {
            let key = columns(table, key)?.into_iter().unique().collect_vec();
            let known_unique = settings.key.as_ref() == Some(&key) || table.index_on(&key).is_some();
            ensure!(
                known_unique || source.is_unique(&table.name, &key)?,
                "two rows of table \"{}\" have the same ({}); give --key columns that tell all rows apart",
                table.name,
                key.join(", ")
            );
            settings.key = Some(key);
        }
        let primary = table.keys.iter().find(|key| key.primary).map(|key| &key.columns);
        for name in excluded {
            ensure!(
                !settings.key.as_ref().or(primary).is_some_and(|key| key.contains(&name)),
                "column \"{name}\" is in the key of table \"{}\", so it cannot be excluded; name another key with --key",
                table.name
            );
        }
        Ok(())
    }

    /// Applies the exclusions and the filter. Returns the columns named by exclusions that `settings` did not have yet.
    pub fn restrict(&self, table: &Table, settings: &mut Settings) -> Result<Vec<String>> {
        // An excluded column may have been dropped since.
        let new =
            self.exclude.iter().filter(|word| !settings.excluded.contains(&word.text)).cloned().collect::<Vec<_>>();
        let excluded = columns(table, &new)?;
        settings.withheld.retain(|name| !excluded.contains(name));
        for name in &excluded {
            if !settings.excluded.contains(name) {
                settings.excluded.push(name.clone());
            }
        }
        if let Some(filter) = &self.filter {
            settings.filter = Some(filter.trim().to_owned()).filter(|filter| !filter.is_empty());
        }
        Ok(excluded)
    }
}

fn columns(table: &Table, words: &[Word]) -> Result<Vec<String>> {
    Ok(words.iter().map(|word| naming::columns(table, word)).collect::<Result<Vec<_>>>()?.concat())
}
