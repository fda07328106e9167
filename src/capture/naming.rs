//! Finds the tables and columns that the command line names.

use std::collections::HashSet;
use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use crate::dialect::{Catalog, Listed};
use crate::model::word::{Word, words};
use crate::model::{Table, TableName};

pub(super) struct Found<'a> {
    pub tables: Vec<&'a Listed>,
    pub by_pattern: bool,
}

/// The tables among which an argument is looked up.
pub(super) struct Names {
    pub tables: Vec<Listed>,
    implicit_schema: Option<String>,
    /// What a message calls one of the tables.
    what: &'static str,
}

impl Names {
    pub fn all(source: &mut dyn Catalog) -> Result<Self> {
        Ok(Self { tables: source.list()?, implicit_schema: source.implicit_schema(), what: "table" })
    }

    /// The captured tables `names`, which need not exist any more.
    pub fn installed<'a>(source: &mut dyn Catalog, names: impl Iterator<Item = &'a TableName>) -> Result<Self> {
        let all = Self::all(source)?;
        let on_path: HashSet<_> = all.tables.iter().filter(|table| table.on_path).map(|table| &table.name).collect();
        let listed = |name: &TableName| Listed {
            name: name.clone(),
            on_path: on_path.contains(name),
            unfit: None,
            covered: None,
        };
        Ok(Self { tables: names.map(listed).collect(), implicit_schema: all.implicit_schema, what: "captured table" })
    }

    /// Adds each of `names` that no table has any more.
    pub fn including(mut self, names: impl Iterator<Item = TableName>) -> Self {
        let present: HashSet<_> = self.tables.iter().map(|listed| listed.name.clone()).collect();
        let gone = names.filter(|name| !present.contains(name));
        self.tables.extend(gone.map(|name| Listed { name, on_path: false, unfit: None, covered: None }));
        self
    }

    /// What [`Self::find`] finds, or else every table that `argument` could mean.
    pub fn possibly(&self, argument: &str) -> Vec<&Listed> {
        self.find(argument).map_or_else(|_| self.matching(&words(argument, '.'), false), |found| found.tables)
    }

    /// An exact match wins, then a unique match that ignores case. If several schemas have the name, the engine's
    /// search path decides.
    pub fn find(&self, argument: &str) -> Result<Found<'_>> {
        let dotted = words(argument, '.');
        let by_pattern = dotted.iter().any(Word::is_pattern);
        let whole = [Word { text: argument.to_owned(), quoted: true }];
        let readings = [(&dotted[..], true), (&whole[..], true), (&dotted[..], false)];
        let Some(mut tables) =
            readings.into_iter().map(|(words, exactly)| self.matching(words, exactly)).find(|t| !t.is_empty())
        else {
            ensure!(!by_pattern, "no {} matches the pattern \"{argument}\"", self.what);
            let wanted = dotted.last().map_or(argument, |word| &word.text);
            let nearest = nearest(wanted, &self.tables, |table| &table.name.name);
            let hint = nearest.map_or(String::new(), |table| format!("; did you mean \"{}\"?", table.name));
            bail!("there is no {} named \"{argument}\"{hint}", self.what);
        };
        if !by_pattern && tables.len() > 1 {
            let choices = alternatives(tables.iter().map(|table| &table.name));
            tables.retain(|table| table.on_path);
            ensure!(tables.len() == 1, "\"{argument}\" could be {choices}; give the name in full");
        }
        Ok(Found { tables, by_pattern })
    }

    fn matching(&self, words: &[Word], exactly: bool) -> Vec<&Listed> {
        let matches = |table: &&Listed| match words {
            [name] => name.matches(&table.name.name, exactly),
            [schema, name] => {
                let own = table.name.schema.as_ref().or(self.implicit_schema.as_ref());
                schema.matches(own.map_or("main", String::as_str), exactly) && name.matches(&table.name.name, exactly)
            }
            _ => false,
        };
        self.tables.iter().filter(matches).collect()
    }
}

/// The columns of `table` that `word` means.
pub(super) fn columns(table: &Table, word: &Word) -> Result<Vec<String>> {
    for exactly in [true, false] {
        let found =
            table.columns.iter().map(|column| &column.name).filter(|name| word.matches(name, exactly)).collect_vec();
        if found.len() > 1 && !word.is_pattern() {
            let choices = alternatives(found.iter());
            bail!("in table \"{}\", \"{}\" could be {choices}; spell it exactly", table.name, word.text);
        } else if !found.is_empty() {
            return Ok(found.into_iter().cloned().collect());
        }
    }
    let nearest = nearest(&word.text, &table.columns, |column| &column.name);
    let hint = nearest.map_or(String::new(), |column| format!("; did you mean \"{}\"?", column.name));
    bail!("table \"{}\" has no column named \"{}\"{hint}", table.name, word.text)
}

fn alternatives(names: impl Iterator<Item = impl Display>) -> String {
    names.map(|name| format!("\"{name}\"")).join(" or ")
}

/// The choice whose name is most like `wanted`, if any is close enough to be a typing mistake.
fn nearest<'a, T>(wanted: &str, choices: &'a [T], name: impl Fn(&T) -> &String) -> Option<&'a T> {
    let likeness = |choice| strsim::jaro_winkler(&wanted.to_lowercase(), &name(choice).to_lowercase());
    let (best, likeness) =
        choices.iter().map(|choice| (choice, likeness(choice))).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (likeness > 0.8).then_some(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(tables: &[(&str, &str)]) -> Names {
        let listed = |(schema, name): &(&str, &str)| Listed {
            name: TableName { schema: Some(schema.to_string()), name: name.to_string() },
            on_path: *schema == "public",
            unfit: None,
            covered: None,
        };
        Names { tables: tables.iter().map(listed).collect(), implicit_schema: None, what: "table" }
    }

    #[test]
    fn an_exact_match_wins_then_one_that_ignores_case() {
        let names = names(&[
            ("public", "orders"),
            ("public", "Orders"),
            ("sales", "orders"),
            ("sales", "Items"),
            ("public", "a.b"),
        ]);
        let find = |argument| match names.find(argument) {
            Ok(found) => found.tables.iter().map(|table| &table.name).join(" "),
            Err(error) => error.to_string(),
        };
        assert_eq!(find("orders"), "public.orders");
        assert_eq!(find("Orders"), "public.Orders");
        assert_eq!(find(" `items` "), "sales.Items");
        assert_eq!(find("a.b"), r#"public."a.b""#);
        assert_eq!(find("sales.*"), "sales.orders sales.Items");
        assert_eq!(
            find("public.ORDERS"),
            r#""public.ORDERS" could be "public.orders" or "public.Orders"; give the name in full"#
        );
        assert_eq!(find("itmes"), r#"there is no table named "itmes"; did you mean "sales.Items"?"#);
    }

    #[test]
    fn every_name_is_found_as_it_is_printed() {
        let mut rng = fastrand::Rng::with_seed(4);
        let mut word = || {
            (0..rng.usize(1..5))
                .map(|_| rng.choice(['a', 'A', '.', '"', '`', '*', ' ', 'é']).unwrap())
                .collect::<String>()
        };
        let pairs = (0..300).map(|_| (word(), word())).unique().collect_vec();
        let names = names(&pairs.iter().map(|(schema, name)| (schema.as_str(), name.as_str())).collect_vec());
        for table in &names.tables {
            let found = names.find(&table.name.to_string()).unwrap().tables;
            assert_eq!(found.iter().map(|found| &found.name).collect_vec(), [&table.name]);
        }
    }
}
