//! Reads the catalog: the application's tables, rowtap's triggers, and rights.

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::{Product, SqlServer, check, describe, ident, literal, name_rows, qualified};
use crate::dialect::row::{FromRow, row};
use crate::dialect::sql::{self, Sql, sql};
use crate::dialect::{Catalog, Grant, Listed, Trigger, TriggerCatalog};
use crate::model::{Table, TableName};

#[derive(Template)]
#[template(path = "sqlserver/list.sql")]
struct List;

#[derive(Template)]
#[template(path = "sqlserver/describe.sql")]
struct Describe {
    names: Sql,
    product: Product,
}

#[derive(Template)]
#[template(path = "sqlserver/triggers.sql")]
struct Triggers {
    on: Option<Sql>,
    product: Product,
}

#[derive(Template)]
#[template(path = "sqlserver/grants.sql")]
struct Grants {
    grantee: Sql,
}

row! {
    /// A row of `list.sql`.
    struct ListRow {
        schema: String,
        name: String,
        unfit: Option<String>,
        covered: Option<String>,
    }
}

row! {
    /// A row of `triggers.sql`.
    struct TriggerRow {
        name: String,
        schema: String,
        table: String,
        state: String,
        stamp: String,
    }
}

impl Catalog for SqlServer {
    fn list(&mut self) -> Result<Vec<Listed>> {
        let rows = ListRow::all(self.db.query(&List.render()?)?)?;
        let listed = |ListRow { schema, name, unfit, covered }| Listed {
            on_path: schema == self.default_schema,
            name: TableName { schema: Some(schema), name },
            unfit: unfit.filter(|what| !what.is_empty()),
            covered: covered.filter(|what| !what.is_empty()),
        };
        Ok(rows.into_iter().map(listed).collect())
    }

    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        let rows = self.db.query(&Describe { names: name_rows(names), product: self.product }.render()?)?;
        describe::tables(rows, self.product)
    }

    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool> {
        let duplicates = sql::duplicates(&qualified(table), columns.iter().map(|name| ident(name)).collect());
        Ok(self.db.query(&sql!("SELECT 1 WHERE EXISTS ({})", Sql::trusted(duplicates)))?.is_empty())
    }
}

impl TriggerCatalog for SqlServer {
    fn own_triggers(&mut self, on: Option<&[TableName]>) -> Result<Vec<Trigger>> {
        let trigger = |TriggerRow { name, schema, table, state, stamp }| Trigger {
            name,
            on: TableName { schema: Some(schema), name: table },
            state,
            stamp,
        };
        let on = on.map(|tables| Sql::list(tables.iter().map(|table| literal(&table.name))));
        let rows = self.db.query(&Triggers { product: self.product, on }.render()?)?;
        Ok(TriggerRow::all(rows)?.into_iter().map(trigger).collect())
    }

    fn restored(&mut self) -> Result<Vec<i64>> {
        let ids =
            self.db.column("SELECT id FROM rowtap.change_tables WHERE born <> OBJECT_ID('rowtap.change_tables')")?;
        Ok(ids.iter().map(|id| id.parse()).try_collect()?)
    }

    fn check(&mut self, tables: &[&Table]) -> Result<Vec<String>> {
        check::check(self, tables)
    }

    fn hazard(&mut self, tables: &[&TableName]) -> Result<Option<String>> {
        check::bare_output(self, tables).map(Some)
    }

    fn grants(&mut self, role: &str) -> Result<Vec<Grant>> {
        let rows = self.db.query(&Grants { grantee: literal(role) }.render()?)?;
        Ok(rows.into_iter().filter_map(|row| row.try_into().ok()).map(Grant::parse).collect())
    }
}
