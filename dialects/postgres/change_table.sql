-- It has no index, which would cost every write. A row has the typed columns, or else a label and text.
CREATE TABLE {{ c.changes }} (
  pos pg_lsn NOT NULL, tx xid8 NOT NULL, ts timestamptz NOT NULL, writes bigint, depth int, op "char" NOT NULL,
  member oid, label text, vals text[]
{%- for column in c.typed %},
  {{ column.slot }} {{ column.storage }}
{%- endfor %}
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

-- A publication of all tables would otherwise forbid the purge.
ALTER TABLE {{ c.changes }} REPLICA IDENTITY FULL;
