CREATE TABLE {{ c.changes }} (
  seq INTEGER PRIMARY KEY, op, ts, stale, rid,
  {{ c.log_columns(2) }}
);

-- REPLACE deletes rows without firing a trigger. Rows that a write may push out wait here until it is done.
CREATE TABLE {{ c.displaced }} (
  seq INTEGER PRIMARY KEY, ts, rid,
  {{ c.log_columns(2) }}
);
