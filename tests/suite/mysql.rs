//! InnoDB's limits on a row.

use itertools::Itertools;

use crate::database::Database;
use crate::server::MYSQL;

crate::tests! {
    MYSQL => [the_fullest_rows_of_any_width_are_updated],
}

/// Narrow tables log an update as one row and wide ones as two, and these lie on both sides of that line.
fn the_fullest_rows_of_any_width_are_updated(db: &mut Database) {
    let types = [
        ("bigint", "-1"),
        ("decimal(65, 30)", "1 / 3"),
        ("date", "'2027-01-02'"),
        ("char(63)", "repeat('😀', 63)"),
        ("varchar(63)", "repeat('😀', 63)"),
        ("varchar(1900)", "repeat('😀', 1900)"),
        ("varchar(255) character set latin1", "repeat('x', 255)"),
        ("tinytext", "repeat('x', 255)"),
        ("text", "repeat('x', 40)"),
    ];
    let mut rng = fastrand::Rng::with_seed(8);
    for table in 0..12 {
        let columns = (0..1 + table * 2).map(|_| types[rng.usize(..types.len())]).collect_vec();
        let declared = columns.iter().enumerate().map(|(index, (of, _))| format!("c{index} {of}")).join(", ");
        db.sql(&format!("create table t{table}(id int primary key, {declared}) character set utf8mb4"));
        db.sql(&format!("insert into t{table} values (1, {})", columns.iter().map(|(_, value)| value).join(", ")));
    }
    let mut replay = db.install("--all");
    (0..12).for_each(|table| drop(db.sql(&format!("update t{table} set id = 2"))));
    let logged = db.change_tables().into_iter().flat_map(|changes| db.rows(&format!("select count(*) from {changes}")));
    assert_eq!(logged.filter(|rows| rows != "0").unique().count(), 2);
    assert_eq!(db.drain(&mut replay).iter().map(|event| &*event.op).join(" "), ["delete insert"; 12].join(" "));
    db.conclude(&mut replay);
}
