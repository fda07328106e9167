{# The legacy setting leaves views alone, so that they go on to name the new table. -#}
PRAGMA legacy_alter_table = on;
DROP TABLE {{ old }};
ALTER TABLE {{ new }} RENAME TO {{ old }};
PRAGMA legacy_alter_table = off
