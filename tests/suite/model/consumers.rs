//! The model's typed consumers. Each must have the source's rows, and the source's types.

use itertools::Itertools;

use super::TABLES;
use super::column::{Column, canonical};
use crate::database::Database;
use crate::formats::duckdb;

/// A copy in each mode, and Parquet files.
pub const CONSUMERS: [&str; 5] = ["mirror", "soft-delete", "history", "append", "parquet"];

/// Of `id`, `u` and the other columns.
pub type Row = Vec<String>;

pub fn names(columns: &[Column]) -> Vec<&str> {
    ["id", "u"].into_iter().chain(columns.iter().map(|column| &*column.name)).collect()
}

fn select(db: &mut Database, query: &str) -> Vec<Row> {
    let text = |(_, value): &(String, Option<String>)| canonical(value.as_deref().unwrap_or("null"));
    db.app.sql(query).iter().map(|row| row.iter().map(text).collect()).collect()
}

pub fn source_rows(db: &mut Database, table: &str, columns: &[Column]) -> Vec<Row> {
    select(db, &format!("select {} from {table}", names(columns).join(", "))).into_iter().sorted().collect()
}

/// Drains one consumer, and compares what it has with the source, whose tables have those `columns`.
pub fn drain_and_compare(db: &mut Database, copy: &mut Database, consumer: &str, columns: &[Vec<Column>; 3]) {
    let prefix = format!("{}_", &consumer[..4]);
    let keyed_only = matches!(consumer, "soft-delete" | "history");
    let tables = TABLES.into_iter().zip(columns).take(if keyed_only { 2 } else { 3 }).collect_vec();
    let chosen = tables.iter().map(|(table, _)| format!("--table {table}")).join(" ");
    let to = match consumer {
        "parquet" => "lake --format parquet".to_owned(),
        mode => format!("{} --mode {mode} --prefix {prefix}", copy.as_destination()),
    };
    db.rowtap(&format!("drain --consumer {consumer} {chosen} --to {to}")).exits(0);
    let lake = if consumer == "parquet" { read_lake(db, &tables) } else { Vec::new() };

    for (table, columns) in tables {
        let rows = format!("{} from {prefix}{table}", names(columns).join(", "));
        let lines = |kind: &str| {
            let own = lake.iter().filter(|line| line[0] == table && line[1] == kind);
            own.map(|line| line[3..].to_vec()).collect_vec()
        };
        let held = match consumer {
            "mirror" => select(copy, &format!("select {rows}")),
            "soft-delete" => select(copy, &format!("select {rows} where _deleted_at is null")),
            "history" => select(copy, &format!("select {rows} where _valid_to is null")),
            "append" => current(table, select(copy, &format!("select _op, {rows} order by _batch, _seq"))),
            _ => current(table, lines("event")),
        };
        assert_eq!(held.into_iter().sorted().collect_vec(), source_rows(db, table, columns), "{consumer}: {table}");

        if consumer == "parquet" {
            let expected = columns.iter().map(|column| column.of.in_parquet(db.engine)).collect_vec();
            assert_eq!(lines("types"), [expected], "{consumer}: {table}");
        } else {
            let types = copy.column_types(&format!("{prefix}{table}"));
            for Column { name, of } in columns {
                let expected = format!("{name} {}", of.in_copy(db.engine));
                assert!(types.contains(&expected), "{consumer}: {table} lacks {expected}: {types:?}");
            }
        }
    }
}

/// For each table: its events in order, and the types in its newest file. Each line begins with the table, with
/// `event` or `types`, and with its place.
fn read_lake(db: &Database, tables: &[(&str, &Vec<Column>)]) -> Vec<Row> {
    let queries = tables.iter().flat_map(|(table, columns)| {
        let is_own = |folder: &std::path::PathBuf| folder.to_str().unwrap().rsplit(['/', '.']).next() == Some(table);
        let folder = db.path("lake").read_dir().unwrap().map(|entry| entry.unwrap().path()).find(is_own).unwrap();
        let newest = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).max().unwrap();
        let values =
            names(columns).iter().map(|name| format!("coalesce(replace({name}::text, ' ', 'T'), 'null')")).join(", ");
        let types = columns.iter().map(|column| format!("typeof({})", column.name)).join(", ");
        [
            format!(
                "select concat_ws(' ', '{table} event', printf('%d-%09d', _batch, _seq), _op, {values}) \
                 from read_parquet('{}/*', union_by_name = true)",
                folder.display()
            ),
            format!("select distinct concat_ws(' ', '{table} types 0', {types}) from '{}'", newest.display()),
        ]
    });
    let lines = duckdb(db, &queries.collect_vec().join(" union all "));
    lines.iter().map(|line| line.split(' ').map(canonical).collect()).collect()
}

/// The rows that flat events leave, each of which begins with its operation.
fn current(table: &str, events: Vec<Row>) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for mut row in events {
        let op = row.remove(0);
        let replaced =
            rows.iter().position(|held| if table == "h" { op == "delete" && *held == row } else { held[0] == row[0] });
        replaced.inspect(|place| drop(rows.swap_remove(*place)));
        match &*op {
            "truncate" => rows.clear(),
            "delete" => {}
            _ => rows.push(row),
        }
    }
    rows
}
