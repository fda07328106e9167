//! Collects every statement that this dialect can send, and has Microsoft's parser read them.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Sender, channel};

use anyhow::Result;
use askama::Template;
use itertools::{Itertools, iproduct};

use super::link::Link;
use super::{About, Isolation, STRIDE, SqlServer, catalog};
use crate::bookkeeping::{Book, Capture, Field, Settings};
use crate::dialect::{Catalog, Chunk, Ddl, ReadRequest, Reader, ScanRequest, Session, Source, Trigger, Work};
use crate::model::{
    ChangeTable, Column, Committed, Extent, Kind, Layout, Scalar, Shape, Storage, Table, TableName, Taken,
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

/// It has a column of every type, and names that need quotes. The first `key` columns are its key.
fn table(key: usize, rivals: bool, legacy: bool, genuine: bool) -> Table {
    let row =
        |fields: [&str; 7]| std::array::from_fn(|index| if index == 0 { "1" } else { fields[index - 1] }.to_owned());
    let mut rows = vec![row(["table", "s]'\"", "t\"]'\\\n", "0", "0", "", "0"])];
    for (index, name) in TYPES.split(' ').dropping_back(if legacy { 0 } else { 3 }).enumerate() {
        let (id, column) = ((index + 1).to_string(), format!("{name} \"]'"));
        rows.push(row(["column", &id, &column, name, "8 7 3", "Latin1_General_BIN2", ""]));
        rows.extend((index < key).then(|| row(["key", "1", &column, "1", "0", "0", ""])));
    }
    rows.extend(rivals.then(|| row(["rival", "UPDATE", "0", "", "", "", ""])));
    catalog::table(&rows, genuine).unwrap().unwrap()
}

/// Results are empty, so most calls fail, but only after their statements were sent.
fn exercise(source: &mut SqlServer, table: &Table) {
    let key = table.keys.first().map(|key| key.columns.clone()).unwrap_or_default();
    let Table { name, columns, hooks, wiring, .. } = table.clone();
    let shape = Shape {
        table: name.clone(),
        columns,
        hidden: Vec::new(),
        key: key.clone(),
        hooks,
        wiring,
        revision: Shape::REVISION,
        trusted_until: None,
    };
    let change_table = &ChangeTable { id: 1, shape };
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
    let (names, taken) = (std::slice::from_ref(&name), &Taken { runs: vec![(20, 30)], steps: Vec::new() });
    _ = (source.now(), source.lock("a"), source.unlock("a"), source.list(), source.describe(names), source.restored());
    _ = (source.own_tables(), source.own_triggers(Some(names)), source.check(&[table]), source.hazard(&[&name]));
    _ = (source.grants("r"), source.fingerprint());
    _ = (source.blockers(names), source.is_unique(&name, &[table.columns[0].name.clone()]), source.estimate(table));
    _ = (
        source.select(Book::Captures, &["id"], None),
        source.select(Book::Journal, &["entry"], Some(("id", vec![1.into()]))),
    );
    _ = (
        source.open_view(names),
        source.cut(change_table, taken, None),
        source.count(&name, change_table),
        source.close_view(),
    );

    let walk = &table.columns[..key.len()];
    let scalar = |column: &Column| match column.kind {
        Kind::Integer => Scalar::Integer(-1),
        Kind::Binary => Scalar::Binary(Vec::new()),
        _ => Scalar::Text(b"a'\\\n".to_vec()),
    };
    let cursor = walk.iter().map(scalar).collect_vec();
    source.ceilings.insert(1, STRIDE);
    _ = source.cut(change_table, taken, None);
    source.cut(change_table, taken, Some(&Committed::Runs(vec![(1, 5), (7, 9)]))).unwrap();
    let layouts = [Layout { label: None, columns: table.columns.iter().cloned().enumerate().collect() }];
    for (after, layouts) in iproduct!([None, (!key.is_empty()).then_some(&cursor)], [&layouts[..], &[]]) {
        let cursor = after.map(|after| (walk, after));
        source
            .read(&ReadRequest { change_table, layouts, after: 0, through: 9, rows: 5, at_least: 1, cursor })
            .unwrap();
        let walk = (!key.is_empty()).then_some((walk, 5));
        let request = ScanRequest { table, change_table: Some(change_table), columns: &table.columns, walk, after };
        source.scan(&request, &mut Chunk::default(), &mut |_| Ok(true)).unwrap();
    }
    let (extent, books) = (source.extent(change_table, 0, 9, 8), source as &mut dyn Source);
    books.transact(|books| books.purge(std::slice::from_ref(&extent)).and(books.write(&writes))).unwrap();
    _ = (books.measure(change_table, taken), books.occupied(&[(change_table, taken)]));
    for grant in [None, Some(change_table)].map(|on| books.grant("r\"]", on).unwrap()).concat() {
        books.execute(&grant).unwrap();
    }
    let (on, role, column) = (books.qualified(&name), books.grantee("r\"]"), books.ident(&table.columns[0].name));
    for right in ["SELECT".to_owned(), format!("SELECT ({column}, {column})")] {
        books.execute(&format!("GRANT {right} ON {on} TO {role}; REVOKE {right} ON {on} FROM {role}")).unwrap();
    }
    crate::destination::database::exercise(books, table);
}

#[test]
fn the_installed_sql_is_pinned() {
    let (sender, sent) = channel();
    let rows = [
        ["1", "table", "dbo", "orders", "0", "", "", "0"],
        ["1", "column", "1", "id", "int", "4 10 0", "", ""],
        ["1", "column", "2", "note", "nvarchar", "100 0 0", "Latin1_General_CI_AS", ""],
        ["1", "key", "1", "id", "1", "0", "0", ""],
    ];
    let table = catalog::table(&rows.map(|row| row.map(Into::into)), true).unwrap().unwrap();
    exercise(&mut recorded(sender, true, Isolation::Snapshot), &table);
    let script = sent.try_iter().take_while(|statement| statement != "COMMIT").join(";\nGO\n\n");
    insta::with_settings!({snapshot_path => "../../../tests/suite/snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("sqlserver", script);
    });
}

/// A role may be able to write the bookkeeping, and a DBA's commands read it.
#[test]
fn stored_text_never_becomes_sql() {
    const PLANTED: &str = "x'\"]; planted --";
    let (sender, sent) = channel();
    let (mut source, live) = (recorded(sender, true, Isolation::Locks), table(2, true, true, true));
    let (type_name, planted) = (PLANTED.to_owned(), Some(PLANTED.to_owned()));
    let storage = Storage { type_name, conversion: planted.clone(), collation: planted.clone(), type_id: None };
    let alter = |column: &Column| Column { declared: PLANTED.into(), storage: storage.clone(), ..column.clone() };
    let mut columns = live.columns.iter().map(alter).collect_vec();
    columns[3].name = PLANTED.into();
    let shape = Shape {
        table: TableName { schema: planted, name: PLANTED.into() },
        columns: columns.clone(),
        hidden: Vec::new(),
        key: vec![PLANTED.into()],
        hooks: live.hooks.clone(),
        wiring: serde_json::json!({"locator": [PLANTED], "rivals": true}),
        revision: Shape::REVISION,
        trusted_until: None,
    };
    let (change_table, runs) = (&ChangeTable { id: 1, shape }, Committed::Runs(vec![(1, 5)]));
    let names = std::slice::from_ref(&change_table.shape.table);
    _ = (source.describe(names), source.own_triggers(Some(names)), source.count(&names[0], change_table));
    _ = (source.measure(change_table, Taken::NOTHING), source.grants(PLANTED));
    source.cut(change_table, Taken::NOTHING, Some(&runs)).unwrap();
    let layouts = &[Layout { label: None, columns: columns.into_iter().enumerate().collect() }];
    let cursor = Some((&live.columns[..2], &vec![Scalar::Text(PLANTED.into()); 2]));
    source.read(&ReadRequest { change_table, layouts, after: 0, through: 5, rows: 5, at_least: 1, cursor }).unwrap();
    source.purge(&[Extent::new(PLANTED.into(), 0, 5, runs, 5)]).unwrap();
    let ddl = [source.grant(PLANTED, Some(change_table)), source.drop_change_table(change_table)].map(Result::unwrap);

    let inert = regex_lite::Regex::new(r#"'[^']*'|"[^"]*"|\w+_planted\w*"#).unwrap();
    let statements =
        sent.try_iter().chain(ddl.concat()).filter(|statement| statement.contains("planted")).collect_vec();
    assert!(statements.len() >= 8);
    for statement in statements {
        assert!(!inert.replace_all(&statement, "").contains("planted"), "{statement}");
    }
}

fn recorded(sender: Sender<String>, genuine: bool, isolation: Isolation) -> SqlServer {
    let (db, default_schema) = (Box::new(Recorder(sender)), String::new());
    SqlServer {
        db,
        genuine,
        isolation,
        database: String::new(),
        default_schema,
        cuts: HashMap::new(),
        ceilings: HashMap::new(),
    }
}

#[test]
fn every_statement_is_valid_in_sql_server_2016() {
    let (sender, sent) = channel();
    let isolations = [Isolation::Snapshot, Isolation::Statement, Isolation::Locks];
    for (isolation, genuine, key, rivals, legacy) in
        iproduct!(isolations, [true, false], [0, 1, 6], [true, false], [true, false])
    {
        exercise(&mut recorded(sender.clone(), genuine, isolation), &table(key, rivals, legacy, genuine));
    }
    let mut statements = sent.try_iter().chain([About.render().unwrap()]).unique().collect_vec();
    let dynamic = statements.iter().filter_map(|text| text.split_once("FORMATMESSAGE(N'")?.1.split_once('\''));
    statements.extend(dynamic.map(|(pattern, _)| pattern.replace("%s", "[s].[t]")).collect_vec());
    let impersonated = statements.iter().filter_map(|text| text.split_once("EXECUTE (N'")?.1.split_once("') AS USER"));
    statements.extend(impersonated.map(|(batch, _)| batch.replace("''", "'")).collect_vec());

    // The longest plain line of each template shows that it was rendered.
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/dialects/sqlserver")).unwrap() {
        let template = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let pieces = template.split('{').map(|piece| piece.rsplit('}').next().unwrap()).flat_map(str::lines);
        let longest = pieces.map(|piece| piece.trim().trim_end_matches(';')).filter(|piece| !piece.ends_with("-#"));
        let longest = longest.filter(|piece| piece.contains(['(', '='])).max_by_key(|piece| piece.len()).unwrap_or("");
        assert!(statements.iter().any(|statement| statement.contains(longest)), "never sent: {longest}");
    }
    let Ok(parser) = std::env::var("ROWTAP_TEST_SCRIPTDOM") else { return eprintln!("not run: ScriptDom") };
    let mut parser = Command::new(parser).stdin(Stdio::piped()).spawn().unwrap();
    serde_json::to_writer(std::io::BufWriter::new(parser.stdin.take().unwrap()), &statements).unwrap();
    assert!(parser.wait().unwrap().success());
}
