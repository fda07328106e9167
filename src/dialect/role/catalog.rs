//! The application's tables, as the engine describes them.

use anyhow::Result;

use super::connection::Connection;
use crate::model::{Column, Table, TableName};

/// Gives a column the same logical type whether it was described just now or stored by any release.
pub trait ColumnTypes {
    /// Sets [`Column::logical`] and [`Column::length`] from the column's other fields.
    fn set_type(&self, column: &mut Column);
}

/// Lists and describes tables. It changes nothing, and needs no install.
pub trait Catalog: Connection + ColumnTypes {
    /// The application's tables and views.
    fn list(&mut self) -> Result<Vec<Listed>>;

    /// Describes those of `names` that are tables. Takes no lock that a writer would wait for.
    fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>>;

    /// As [`Self::describe`], but its cost does not grow with the number of other tables. What it says of those, such
    /// as their foreign keys to these, may be a moment old.
    fn describe_few(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        self.describe(names)
    }

    /// Whether these columns tell the table's rows apart at present. Rows with a null among them do not count.
    fn is_unique(&mut self, table: &TableName, columns: &[String]) -> Result<bool>;
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: TableName,
    /// The engine finds it without its schema.
    pub on_path: bool,
    /// If it cannot have triggers, what it is instead, such as "a view".
    pub unfit: Option<String>,
    /// Why `--all` and patterns pass it over, though it can be named.
    pub covered: Option<String>,
}
