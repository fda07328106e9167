//! All that differs between MySQL and MariaDB.

pub(super) struct Flavor {
    pub name: &'static str,
    /// The oldest supported release: major and minor.
    pub oldest: (u32, u32),
    /// Session settings whose names only this server knows.
    pub session: &'static str,
    /// The view of the information schema that lists InnoDB's table ids.
    pub innodb_tables: &'static str,
    /// The collation that tells all strings apart, trailing spaces included.
    pub exact_collation: &'static str,
    /// AFTER UPDATE triggers fire for rows that IGNORE skipped.
    pub fires_when_ignored: bool,
    /// Triggers must share one handle on a table, as [`triggers`](super::triggers) explains.
    pub needs_anchor: bool,
    /// A trigger has the rights of its definer's default roles.
    pub triggers_have_roles: bool,
    /// The condition that is true of an index that a query may name.
    pub usable_index: &'static str,
    /// The setting that makes a read fail, rather than queue behind another session's request for a metadata lock.
    pub impatient: &'static str,
}

pub(super) const MYSQL: Flavor = Flavor {
    name: "MySQL",
    oldest: (8, 0),
    session: "SET max_execution_time = 0, information_schema_stats_expiry = 0",
    innodb_tables: "innodb_tables",
    exact_collation: "utf8mb4_0900_bin",
    fires_when_ignored: false,
    needs_anchor: false,
    triggers_have_roles: true,
    usable_index: "is_visible = 'YES'",
    // The least lock_wait_timeout is a whole second.
    impatient: "SET max_execution_time = 150",
};

pub(super) const MARIADB: Flavor = Flavor {
    name: "MariaDB",
    oldest: (10, 6),
    session: "SET max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0",
    innodb_tables: "innodb_sys_tables",
    exact_collation: "utf8mb4_nopad_bin",
    fires_when_ignored: true,
    needs_anchor: true,
    triggers_have_roles: false,
    usable_index: "ignored = 'NO'",
    impatient: "SET lock_wait_timeout = 0",
};
