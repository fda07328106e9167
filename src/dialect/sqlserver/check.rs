//! What a DBA must know before triggers are made.

use std::sync::LazyLock;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;
use regex_lite::Regex;

use super::{Isolation, Product, SqlServer};
use crate::dialect::role::trigger_health::verdict;
use crate::dialect::row::{FromRow, row};
use crate::model::{Table, TableName};

#[derive(Template)]
#[template(path = "sqlserver/check.sql")]
struct Check;

#[derive(Template)]
#[template(path = "sqlserver/outputs.sql")]
struct Outputs {
    cached: bool,
}

row! {
    /// A row of `check.sql`.
    struct CheckRow {
        is_refusal: bool,
        message: String,
    }
}

row! {
    /// A row of `outputs.sql`: a module or a cached plan whose text has the word OUTPUT.
    struct OutputRow {
        place: String,
        text: String,
    }
}

pub(super) fn check(source: &mut SqlServer, tables: &[&Table]) -> Result<Vec<String>> {
    let mut findings = CheckRow::all(source.db.query(&Check.render()?)?)?;
    let mut risk = |message: &str| findings.push(CheckRow { is_refusal: false, message: message.to_owned() });
    if source.isolation != Isolation::Snapshot {
        risk(
            "without snapshot isolation, a drain may deliver a transaction's changes to one table before its \
             changes to another, and a snapshot locks each chunk for a moment; to avoid both, run \
             `ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON`",
        );
        if tables.iter().any(|table| table.keys.is_empty()) {
            risk("without snapshot isolation, a table with no key can be sent whole only while nothing writes to it");
        }
    }
    risk(match source.product {
        Product::SqlServer => {
            "rowtap's triggers are set to fire first, so no other trigger can be; merge replication needs its own \
             triggers to fire first"
        }
        Product::Babelfish => {
            "on Babelfish, renaming or retyping a captured column fails its writes, and the triggers change @@IDENTITY"
        }
    });
    verdict(findings.into_iter().map(|finding| (finding.is_refusal, finding.message)))
}

/// The warning that triggers break OUTPUT without INTO, with the places that seem to use it on `tables`.
pub(super) fn bare_output(source: &mut SqlServer, tables: &[&TableName]) -> Result<String> {
    let mut rows = source.db.query(&Outputs { cached: false }.render()?)?;
    // Reading cached plans needs VIEW SERVER STATE, which the user may lack.
    rows.extend(source.db.query(&Outputs { cached: true }.render()?).unwrap_or_default());
    let writes_a_table = |row: &OutputRow| tables.iter().any(|table| has_bare_output(&row.text, &table.name));
    let places = OutputRow::all(rows)?.into_iter().filter(writes_a_table).map(|row| row.place).unique().join(", ");
    let found = if places.is_empty() {
        "No such statement was found in modules or cached plans".to_owned()
    } else {
        format!("Such statements seem to be in: {places}")
    };
    Ok(format!(
        "on a table with any trigger, a statement that has OUTPUT without INTO fails, as does OUTPUT INTO that table. \
         EF Core 7 and later write such statements unless the entity has .ToTable(t => t.HasTrigger(\"rowtap\")); \
         elsewhere, use OUTPUT ... INTO @variable. {found}"
    ))
}

/// Whether `text` seems to write `table` with an OUTPUT clause that has no INTO, or to OUTPUT into it.
fn has_bare_output(text: &str, table: &str) -> bool {
    static OUTPUT: LazyLock<Regex> = LazyLock::new(|| {
        let output = r#"\boutput\s+(?:[\["]?(?:inserted|deleted)\b|\$action|\d)"#;
        let pattern = format!(r"(?s){output}.*?(?:\binto\s+([^\s(;]+)|\b(?:values|from|where|select|default)\b|$)");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    let table = table.to_lowercase();
    text.to_lowercase().split(';').any(|statement| {
        OUTPUT.captures_iter(statement).any(|found| match found.get(1) {
            Some(target) => !target.as_str().starts_with(['@', '#']) && target.as_str().contains(&table),
            None => found.get(0).is_some_and(|clause| statement[..clause.start()].contains(&table)),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::has_bare_output;

    #[test]
    fn output_counts_only_without_into_and_on_the_table() {
        for (text, found) in [
            ("INSERT INTO [Orders] ([Total])\nOUTPUT INSERTED.[Id]\nVALUES (@p0);", true),
            ("merge orders using s on 1 = 1 when matched then delete output $action, deleted.id;", true),
            ("update orders set a = 1 output inserted.a into @t where id = 1", false),
            ("update orders set a = 1 output inserted.a into @t output inserted.a where id = 1", true),
            ("DELETE FROM [Orders]\nOUTPUT 1\nWHERE [Id] = @p0;", true),
            ("delete from drafts output deleted.* into dbo.orders", true),
            ("select 1 from orders; delete from items output deleted.id", false),
            ("create procedure orders_count @n int output as select 1", false),
        ] {
            assert_eq!(has_bare_output(text, "orders"), found, "{text}");
        }
    }
}
