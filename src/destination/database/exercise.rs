//! Sends the statements of a copy, so that a test can check their grammar without a server.

use itertools::Itertools;

use super::layout::Layout;
use super::linked;
use super::merge::{MarkedRows, Merge, StageContents};
use super::options::Mode;
use super::record::CopyRecord;
use super::reduce::NewRows;
use super::registry::Registry;
use crate::dialect::sql::sql;
use crate::dialect::{Filled, ForeignKey, Target, TargetColumn};
use crate::model::{Batch, Event, Op, Stream, Table, TableName, Type, Value};

/// Sends every kind of statement that a copy of `table` can need, whatever the answers. `also` is called in each mode
/// that merges, to send the caller's own statements.
pub(crate) fn exercise(db: &mut dyn Target, table: &Table, also: fn(&mut Merge<'_>, &TableName)) {
    let key = table.keys.first().map(|key| key.columns.clone()).unwrap_or_default();
    let name = &table.name;
    let columns = table.columns.clone();
    let stream = Stream { table: name.clone(), columns, key: (0..key.len()).collect(), ..Stream::default() };
    let target_columns = stream
        .columns
        .iter()
        .map(|column| TargetColumn { length: column.length, ..TargetColumn::new(&column.name, Type::of(column)) })
        .collect_vec();
    let columns = vec![(target_columns[0].name.clone(), target_columns[0].name.clone())];
    let foreign_key =
        ForeignKey { name: "k".into(), table: name.clone(), parent: name.clone(), columns, deferrable: false };
    _ = (db.nullable(name), db.foreign_keys(), db.execute(&db.rename_column(name, "a", "b")));
    db.suspend(&foreign_key).iter().for_each(|statement| _ = db.execute(statement));
    let mut registry = Registry::new(name.schema.clone(), "token".into());
    _ = (
        registry.load(db),
        registry.take_over(db, &Default::default(), ""),
        registry.advance(db, 1),
        registry.hold(db),
    );
    _ = (
        db.filled(name),
        db.replace_table(name, name),
        db.retype_column(name, &target_columns[0]),
        db.execute(&db.add_column(name, &target_columns[0])),
    );
    _ = db.retype_column(name, &TargetColumn::new("bytes", Type::Binary));
    let mut batch = Batch::default();
    target_columns.iter().for_each(|_| batch.images.push(Value::Null));
    let event = Event { op: Op::Insert, ts: 0, tx: None, before: None, after: Some(batch.images.since(0)) };
    let adopted = Filled { generated: Vec::new(), identity: key.clone() };
    for (mode, adopted) in
        itertools::iproduct!([Mode::Mirror, Mode::SoftDelete, Mode::History, Mode::Append], [None, Some(adopted)])
    {
        let copy = CopyRecord {
            table: name.clone(),
            mode,
            target_columns: target_columns.clone(),
            key: key.clone(),
            adopted,
            ..CopyRecord::default()
        };
        let layout = &Layout::new(db, &copy, &stream);
        _ = (registry.write(db, &copy), db.execute(&db.create_table(name, &layout.row)));
        let mut merge = Merge::new(db, layout, &copy, NewRows::Direct);
        if mode == Mode::Append {
            merge.insert(Vec::new(), &sql!("1 = 1")).unwrap();
            continue;
        }
        _ = (merge.events(&batch.images, &[event]), merge.mark(&batch.images, &[event]), merge.clear(0));
        merge
            .stage_differences(Some(name), 0, MarkedRows::LeftOut)
            .and(merge.apply_stage(StageContents::Changes { staying: 1, gone: 1 }))
            .and(merge.apply_stage(StageContents::Differences))
            .unwrap();
        linked::exercise(&mut merge, &copy, &foreign_key);
        also(&mut merge, name);
    }
}
