//! The triggers on other tables that log the cascades which reach a captured table.

use anyhow::{Context, Result};
use askama::Template;
use itertools::Itertools;

use super::cascade::{Cascade, Effect, ROW, Referring};
use super::storage::{self, Form, Layout};
use super::triggers::{LogColumn, MySqlTriggers, equal};
use super::{ident, identical};
use crate::dialect::sql::{Sql, sql, statement, wrapped};

#[derive(Template)]
#[template(path = "mysql/before_cascade_trigger.sql")]
struct BeforeCascade<'a> {
    c: &'a MySqlTriggers<'a>,
    t: &'a Pair<'a>,
    name: Sql,
    /// True if an update leaves the referenced columns as they were.
    unmoved: Option<Sql>,
    inputs: Vec<(Sql, Sql)>,
    locked: Vec<Sql>,
    locks: Vec<Sql>,
    with: Sql,
    effects: &'a [LoggedEffect],
}

#[derive(Template)]
#[template(path = "mysql/after_cascade_trigger.sql")]
struct AfterCascade<'a> {
    c: &'a MySqlTriggers<'a>,
    t: &'a Pair<'a>,
    name: Sql,
    /// Finds the parent's row as it was, if IGNORE skipped its update.
    skipped: Option<Sql>,
    witnesses: Vec<&'a Witness>,
}

/// What the triggers before and after one cascade share.
struct Pair<'a> {
    event: Sql,
    parent: Sql,
    notes: &'a Sql,
    /// The variable for the id of the note that voids the logged rows.
    note: Sql,
}

/// One effect of a cascade. Without `log`, its rows cannot be worked out.
struct LoggedEffect {
    rows: Sql,
    log: Option<Log>,
}

struct Log {
    variables: Vec<Variable>,
    insert: Sql,
    witness: Option<Witness>,
}

/// The foreign key value of the last row that an effect logged. If a row still has that value afterwards, the cascade
/// stopped short.
struct Witness {
    /// The session's variables that keep the value, each with the trigger's variable that it is read into.
    variables: Vec<(Sql, Sql)>,
    /// True if a row still has the value.
    remains: Sql,
}

struct Variable {
    name: Sql,
    declared: Sql,
    value: Sql,
}

impl Log {
    fn names(&self) -> Sql {
        wrapped(self.variables.iter().map(|variable| variable.name.clone()), ", ", 8)
    }

    fn values(&self) -> Sql {
        wrapped(self.variables.iter().map(|variable| variable.value.clone()), ", ", 8)
    }
}

/// A BEFORE and an AFTER trigger for each cascade that reaches the captured table.
pub(super) fn all(c: &MySqlTriggers<'_>) -> Result<Vec<String>> {
    let Some(notes) = &c.notes else { return Ok(Vec::new()) };
    c.cascades().iter().map(|cascade| pair(c, notes, cascade)).flatten_ok().collect()
}

fn unchanged(row: &'static str, columns: &[&String]) -> Sql {
    Sql::join(columns.iter().map(|name| identical(row, "OLD", name)), " AND ")
}

fn pair(c: &MySqlTriggers<'_>, notes: &Sql, cascade: &Cascade<'_>) -> Result<[String; 2]> {
    let name = |moment| ident(&c.trigger_name(&cascade.role(moment)));
    let t = &Pair {
        event: Sql::trusted(cascade.event().to_uppercase()),
        parent: ident(cascade.parent()),
        notes,
        note: sql!("@{}", Sql::trusted(c.trigger_name(&cascade.role("id")))),
    };
    let referenced = cascade.referenced();
    let updates = cascade.event() == "update";
    let unmoved = updates.then(|| unchanged("NEW", &referenced));
    let skipped = (updates && !c.metadata.constrained.is_empty())
        .then(|| sql!("{} AND {}", equal("OLD", referenced.clone()), unchanged("t", &referenced)));
    let may_stop_short = !updates && c.metadata.server_cascades;
    let (with, effects) = cascade.sql();
    let logged = |(effect, number)| logged(c, effect, &t.note, may_stop_short.then_some(number));
    let effects = &effects.iter().zip(1..).map(logged).collect::<Result<Vec<_>>>()?;
    let witnesses = effects.iter().filter_map(|effect| effect.log.as_ref()?.witness.as_ref()).collect();
    Ok([
        statement(&BeforeCascade {
            c,
            t,
            name: name("before"),
            unmoved,
            inputs: cascade.inputs(),
            locked: cascade.locked(),
            locks: cascade.root_locks(),
            with,
            effects,
        })?,
        statement(&AfterCascade { c, t, name: name("after"), skipped, witnesses })?,
    ])
}

/// `witness` is the number of the effect's witness, if it is to have one.
fn logged(c: &MySqlTriggers<'_>, effect: &Effect, note: &Sql, witness: Option<usize>) -> Result<LoggedEffect> {
    let Effect { joins, filter, changes, unknown, .. } = effect;
    let rows = sql!("{joins}\n      WHERE {filter}");
    if *unknown || changes.iter().any(|(name, _)| c.metadata.virtual_column_inputs.contains(name)) {
        return Ok(LoggedEffect { rows, log: None });
    }
    let mut variables = Vec::new();
    let mut old = Vec::new();
    let mut new = Vec::new();
    for LogColumn { column, name: log_column, form, .. } in &c.columns {
        let name = sql!("_old_{log_column}");
        let value = form.stored(&sql!("{ROW}.{}", ident(&column.name)));
        variables.push(Variable { name: name.clone(), declared: form.variable_type(column), value });
        old.push(name.clone());
        if changes.iter().any(|(changed, _)| *changed == column.name) {
            let name = sql!("_new_{log_column}");
            new.push(form.stored(&name));
            variables.push(Variable { name, declared: form.key_type(column), value: effect.new_value(&column.name) });
        } else {
            new.push(name);
        }
    }
    let new = (!changes.is_empty()).then(|| wrapped(new, ", ", 4));
    let insert = c.log(Some(wrapped(old, ", ", 4)), new, Some(note))?;
    let witness = witness.map(|number| Witness::new(c, effect, note, number, &mut variables)).transpose()?;
    Ok(LoggedEffect { rows, log: Some(Log { variables, insert, witness }) })
}

impl Witness {
    /// Adds the variables that the cursor must fill for the witness to `fetched`.
    fn new(
        c: &MySqlTriggers<'_>,
        effect: &Effect,
        note: &Sql,
        number: usize,
        fetched: &mut Vec<Variable>,
    ) -> Result<Self> {
        let Referring { columns, table } = &effect.referring;
        let mut variables = Vec::new();
        let mut tests = Vec::new();
        for (place, name) in columns.iter().enumerate() {
            let column = c.column(name).with_context(|| format!("a foreign key has the unknown column \"{name}\""))?;
            let kept = sql!("{note}_{number}_{place}");
            let read = sql!("_key_{place}");
            let declared = Form::of(column, Layout::of(&c.metadata)).key_type(column);
            let value = sql!("{ROW}.{}", ident(name));
            fetched.push(Variable { name: read.clone(), declared, value });
            tests.push(sql!("t.{} = {}", ident(name), storage::collated(column, &kept)));
            variables.push((kept, read));
        }
        let remains = sql!("EXISTS (SELECT 1 FROM {table} WHERE {} LOCK IN SHARE MODE)", Sql::join(tests, " AND "));
        Ok(Self { variables, remains })
    }

    fn forget(&self) -> Sql {
        sql!("SET {}", Sql::list(self.variables.iter().map(|(kept, _)| sql!("{kept} = NULL"))))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::flavor::MYSQL;
    use super::super::types;
    use super::*;
    use crate::model::{CapturedSchema, ChangeTable, TableName};

    /// As on MySQL 9.7, which has `enable_cascade_triggers`.
    #[test]
    fn a_cascade_is_left_to_the_server_only_if_innodb_does_not_run_it() {
        let key = json!({
            "child": "t", "columns": ["p"], "parent": "p", "references": ["id"], "elsewhere": false,
            "on_delete": "cascade", "on_update": null,
        });
        let captured_schema = CapturedSchema {
            table: TableName::bare("t"),
            columns: vec![types::column("p".into(), "int".into(), None, 0)],
            hidden: Vec::new(),
            key: Vec::new(),
            trigger_specs: Vec::new(),
            metadata: json!({
                "foreign_keys": [key], "feed_virtual": [], "can_fire_triggers": true, "identity": [],
                "constrained": [], "paired": true,
            }),
            revision: CapturedSchema::REVISION,
            trusted_until: None,
        };
        let triggers = all(&MySqlTriggers::new(&ChangeTable { id: 1, captured_schema }, &MYSQL).unwrap()).unwrap();
        let before = triggers.iter().find(|trigger| trigger.contains("BEFORE DELETE ON `p`")).unwrap();
        let test = "SET _fires = @@enable_cascade_triggers AND NOT @@innodb_native_foreign_keys;\n    \
                    IF _fires THEN\n      LEAVE capture;";
        assert!(before.contains(test), "{before}");
    }
}
