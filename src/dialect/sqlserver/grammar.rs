//! Collects every statement that this dialect can send, and has Microsoft's parser read them.

use std::process::{Command, Stdio};
use std::sync::mpsc::{Sender, channel};

use anyhow::Result;
use askama::Template;
use itertools::{Itertools, iproduct};

use super::link::Link;
use super::{Isolation, Product, STRIDE, ServerQuery, SqlServer, describe};
use crate::bookkeeping::{Capture, Settings};
use crate::dialect::{
    Catalog, ChangeLog, Chunk, Connection, CutAt, Field, ReadRequest, ScanRequest, StateStore, StateTable,
    TableScanner, Transact, Trigger, TriggerCatalog, TriggerDdl, Work,
};
use crate::model::{
    Acknowledged, CapturedSchema, ChangeRange, ChangeTable, Column, Committed, Kind, Layout, Scalar, Storage, Table,
    TableName,
};

struct Recorder(Sender<String>);

impl Link for Recorder {
    fn stream(&mut self, batch: &str, _: &mut dyn FnMut(tiberius::Row) -> Result<()>) -> Result<()> {
        Ok(self.0.send(batch.to_owned())?)
    }

    fn bind(&mut self, statement: &str, _: &[Field]) -> Result<()> {
        Ok(self.0.send(statement.to_owned())?)
    }

    fn bulk_insert(
        &mut self,
        _: &str,
        rows: &mut dyn Iterator<Item = Result<tiberius::TokenRow<'static>>>,
    ) -> Result<()> {
        rows.collect::<Result<Vec<_>>>().map(drop)
    }
}

const TYPES: &str = "int varchar datetime2 binary uniqueidentifier decimal bit tinyint smallint bigint real float \
    numeric money smallmoney date time datetime smalldatetime datetimeoffset char nchar nvarchar varbinary timestamp \
    sql_variant hierarchyid geometry geography xml json vector clr text ntext image";

/// Which table to try the statements on.
#[derive(Clone, Copy)]
struct Sample {
    /// How many of the first columns are the table's key.
    key_columns: usize,
    has_other_triggers: bool,
    /// The table has text, ntext and image columns.
    has_legacy_types: bool,
}

/// The table that `describe.sql` describes with these rows, which lack the table's id.
fn described(rows: &[Vec<&str>], product: Product) -> Table {
    let fields = |row: &Vec<&str>| ["1"].iter().chain(row).map(|field| Some(field.to_string())).collect();
    describe::tables(rows.iter().map(fields).collect(), product).unwrap().remove(0)
}

/// A table that has a column of every type, and names that need quotes.
fn table(sample: Sample, product: Product) -> Table {
    let types = TYPES.split(' ').dropping_back(if sample.has_legacy_types { 0 } else { 3 });
    let columns =
        types.zip(1..).map(|(type_name, id): (_, i16)| (id.to_string(), format!("{type_name} \"]'"), type_name));
    let columns = columns.collect_vec();
    let mut rows = vec![vec!["table", "s]'\"", "t\"]'\\\n", "0", "", "0"]];
    for (id, name, type_name) in &columns {
        rows.push(vec!["column", id, name, type_name, "8 7 3", "Latin1_General_BIN2", ""]);
    }
    for (_, name, _) in &columns[..sample.key_columns] {
        rows.push(vec!["key", "1", name, "1", "0", "0"]);
    }
    if sample.has_other_triggers {
        rows.push(vec!["trigger", "UPDATE", "0"]);
    }
    described(&rows, product)
}

/// Sends every statement about `table`. Results are empty, so most calls fail, but only after their statements were
/// sent.
fn exercise(source: &mut SqlServer, table: &Table) {
    let key = table.keys.first().map(|key| key.columns.clone()).unwrap_or_default();
    let Table { name, columns, trigger_specs, metadata, .. } = table.clone();
    let captured_schema = CapturedSchema {
        table: name.clone(),
        columns,
        hidden: Vec::new(),
        key: key.clone(),
        trigger_specs,
        metadata,
        revision: CapturedSchema::REVISION,
        trusted_until: None,
    };
    let change_table = &ChangeTable { id: 1, captured_schema };
    let settings = Settings { table: name.clone(), ..Settings::default() };
    let capture = Capture { id: 1, settings, resends: 0, sound_from: 0, change_tables: Vec::new() };
    let writes = [[capture.insert(), capture.update()], capture.delete()].concat();
    let trigger =
        Trigger { name: "_rowtap_1_insert".into(), on: name.clone(), state: String::new(), stamp: String::new() };
    if let Ok(create_triggers) = source.create_triggers(change_table) {
        let work = Work {
            records: writes.iter().map(|write| source.inline(write)).collect(),
            create: [source.migrations().map(|all| all.concat()), source.create_change_table(change_table)]
                .map(Result::unwrap)
                .concat(),
            drop_triggers: vec![source.drop_trigger(&trigger)],
            create_triggers,
            drop: [source.drop_change_table(change_table), source.drop_bookkeeping()].map(Result::unwrap).concat(),
            ..Work::default()
        };
        source.steps(vec![work]).unwrap().iter().for_each(|step| source.run(step).unwrap());
    }
    let names = std::slice::from_ref(&name);
    let acknowledged = &Acknowledged { runs: vec![(20, 30)], steps: Vec::new() };
    _ = (source.now(), source.lock("a"), source.unlock("a"), source.list(), source.describe(names), source.restored());
    _ = (source.own_tables(), source.own_triggers(Some(names)), source.check(&[table]), source.hazard(&[&name]));
    _ = (source.grants("r"), source.fingerprint());
    _ = (source.blockers(names), source.is_unique(&name, &[table.columns[0].name.clone()]), source.estimate(table));
    _ = (
        source.select(StateTable::Captures, &["id"], None),
        source.select(StateTable::Journal, &["entry"], Some(("id", vec![1.into()]))),
    );
    source.open_view(names).unwrap();
    let cut = &source.cut(change_table, acknowledged, CutAt::Earlier(&Committed::Runs(vec![(1, 5), (7, 9)]))).unwrap();
    _ = (source.cut(change_table, acknowledged, CutAt::View), source.count(&name, cut), source.confirm_whole_scan(cut));
    source.close_view().unwrap();

    let chunk_key = &table.columns[..key.len()];
    let scalar = |column: &Column| match column.kind {
        Kind::Integer => Scalar::Integer(-1),
        Kind::Binary => Scalar::Binary(Vec::new()),
        _ => Scalar::Text(b"a'\\\n".to_vec()),
    };
    let cursor = chunk_key.iter().map(scalar).collect_vec();
    let chunk = &mut Chunk { reflects_through: Some(STRIDE), ..Chunk::default() };
    _ = source.cut(change_table, acknowledged, CutAt::Chunk(chunk));
    let layouts = [Layout { label: None, columns: table.columns.iter().cloned().enumerate().collect() }];
    for (after, layouts) in iproduct!([None, (!key.is_empty()).then_some(&cursor)], [&layouts[..], &[]]) {
        let cursor = after.map(|after| (chunk_key, after));
        source.read(&ReadRequest { cut, layouts, after: 0, through: 9, rows: 5, at_least: 1, cursor }).unwrap();
        let chunk_key = (!key.is_empty()).then_some((chunk_key, 5));
        let request = ScanRequest { table, columns: &table.columns, chunk_key, after };
        source.scan(&request, chunk, &mut |_| Ok(true)).unwrap();
        source.scan_for_cut(&request, change_table, chunk, &mut |_| Ok(true)).unwrap();
    }
    let range = cut.rows.range(change_table, 0, 9, 8);
    source.transact(|source| source.purge(std::slice::from_ref(&range)).and(source.write(&writes))).unwrap();
    _ = (source.measure(change_table, acknowledged), source.occupied(&[(change_table, acknowledged)]));
    for grant in [None, Some(change_table)].map(|on| source.grant("r\"]", on).unwrap()).concat() {
        source.execute(&grant).unwrap();
    }
    let on = source.qualified(&name);
    let role = source.grantee("r\"]");
    let column = source.ident(&table.columns[0].name);
    for right in ["SELECT".to_owned(), format!("SELECT ({column}, {column})")] {
        source.execute(&format!("GRANT {right} ON {on} TO {role}; REVOKE {right} ON {on} FROM {role}")).unwrap();
    }
    crate::destination::database::exercise(source, table, crate::verify::compare::exercise);
}

#[test]
fn the_installed_sql_is_pinned() {
    let (sender, sent) = channel();
    let rows = [
        vec!["table", "dbo", "orders", "0", "", "0"],
        vec!["column", "1", "id", "int", "4 10 0", "", ""],
        vec!["column", "2", "note", "nvarchar", "100 0 0", "Latin1_General_CI_AS", ""],
        vec!["key", "1", "id", "1", "0", "0"],
    ];
    let table = described(&rows, Product::SqlServer);
    exercise(&mut recorded(sender, Product::SqlServer, Isolation::Snapshot), &table);
    let script = sent.try_iter().take_while(|statement| statement != "COMMIT").join(";\nGO\n\n");
    insta::with_settings!({snapshot_path => "../../../tests/suite/snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("sqlserver", script);
    });
}

/// A role may be able to write the state store, which a DBA's commands then read.
#[test]
fn stored_text_never_becomes_sql() {
    const PLANTED: &str = "x'\"]; planted --";
    let (sender, sent) = channel();
    let mut source = recorded(sender, Product::SqlServer, Isolation::Locks);
    let live = table(Sample { key_columns: 2, has_other_triggers: true, has_legacy_types: true }, Product::SqlServer);
    let type_name = PLANTED.to_owned();
    let planted = Some(PLANTED.to_owned());
    let storage = Storage { type_name, conversion: planted.clone(), collation: planted.clone(), type_id: None };
    let alter = |column: &Column| Column { declared: PLANTED.into(), storage: storage.clone(), ..column.clone() };
    let mut columns = live.columns.iter().map(alter).collect_vec();
    columns[3].name = PLANTED.into();
    let captured_schema = CapturedSchema {
        table: TableName { schema: planted, name: PLANTED.into() },
        columns: columns.clone(),
        hidden: Vec::new(),
        key: vec![PLANTED.into()],
        trigger_specs: live.trigger_specs.clone(),
        metadata: serde_json::json!({"locator": [PLANTED], "rivals": true}),
        revision: CapturedSchema::REVISION,
        trusted_until: None,
    };
    let change_table = &ChangeTable { id: 1, captured_schema };
    let runs = Committed::Runs(vec![(1, 5)]);
    let names = std::slice::from_ref(&change_table.captured_schema.table);
    _ = (source.describe(names), source.own_triggers(Some(names)));
    _ = (source.measure(change_table, Acknowledged::NOTHING), source.grants(PLANTED));
    let cut = &source.cut(change_table, Acknowledged::NOTHING, CutAt::Earlier(&runs)).unwrap();
    _ = source.count(&names[0], cut);
    let layouts = &[Layout { label: None, columns: columns.into_iter().enumerate().collect() }];
    let cursor = Some((&live.columns[..2], &vec![Scalar::Text(PLANTED.into()); 2]));
    source.read(&ReadRequest { cut, layouts, after: 0, through: 5, rows: 5, at_least: 1, cursor }).unwrap();
    source.purge(&[ChangeRange::new(PLANTED.into(), 0, 5, runs, 5)]).unwrap();
    let ddl = [source.grant(PLANTED, Some(change_table)), source.drop_change_table(change_table)].map(Result::unwrap);

    let inert = regex_lite::Regex::new(r#"'[^']*'|"[^"]*"|\w+_planted\w*"#).unwrap();
    let statements =
        sent.try_iter().chain(ddl.concat()).filter(|statement| statement.contains("planted")).collect_vec();
    assert!(statements.len() >= 8);
    for statement in statements {
        assert!(!inert.replace_all(&statement, "").contains("planted"), "{statement}");
    }
}

fn recorded(sender: Sender<String>, product: Product, isolation: Isolation) -> SqlServer {
    SqlServer {
        db: Box::new(Recorder(sender)),
        product,
        isolation,
        database: String::new(),
        default_schema: String::new(),
    }
}

fn every_statement() -> Vec<String> {
    let (sender, sent) = channel();
    let isolations = [Isolation::Snapshot, Isolation::Statement, Isolation::Locks];
    let products = [Product::SqlServer, Product::Babelfish];
    for (isolation, product, key_columns, has_other_triggers, has_legacy_types) in
        iproduct!(isolations, products, [0, 1, 6], [true, false], [true, false])
    {
        let table = table(Sample { key_columns, has_other_triggers, has_legacy_types }, product);
        exercise(&mut recorded(sender.clone(), product, isolation), &table);
    }
    let mut statements = sent.try_iter().chain([ServerQuery.render().unwrap()]).unique().collect_vec();
    let dynamic = statements.iter().filter_map(|text| text.split_once("FORMATMESSAGE(N'")?.1.split_once('\''));
    statements.extend(dynamic.map(|(pattern, _)| pattern.replace("%s", "[s].[t]")).collect_vec());
    let impersonated = statements.iter().filter_map(|text| text.split_once("EXECUTE (N'")?.1.split_once("') AS USER"));
    statements.extend(impersonated.map(|(batch, _)| batch.replace("''", "'")).collect_vec());
    statements
}

#[test]
fn every_template_is_rendered() {
    let statements = every_statement();
    // The longest plain line of each template shows that it was rendered.
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/dialects/sqlserver")).unwrap() {
        let template = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let pieces = template.split('{').map(|piece| piece.rsplit('}').next().unwrap()).flat_map(str::lines);
        let longest = pieces.map(|piece| piece.trim().trim_end_matches(';')).filter(|piece| !piece.ends_with("-#"));
        let longest = longest.filter(|piece| piece.contains(['(', '='])).max_by_key(|piece| piece.len()).unwrap_or("");
        assert!(statements.iter().any(|statement| statement.contains(longest)), "never sent: {longest}");
    }
}

#[test]
#[ignore = "needs ScriptDom, which tests/run sets up"]
fn every_statement_is_valid_in_sql_server_2016() {
    let parser = std::env::var("ROWTAP_TEST_SCRIPTDOM").expect("ROWTAP_TEST_SCRIPTDOM names the parser");
    let mut parser = Command::new(parser).stdin(Stdio::piped()).spawn().unwrap();
    serde_json::to_writer(std::io::BufWriter::new(parser.stdin.take().unwrap()), &every_statement()).unwrap();
    assert!(parser.wait().unwrap().success());
}
