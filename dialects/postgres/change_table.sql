-- The change table has no index, since an index would slow every write. A row has the typed columns, or else a label
-- and text. The file, command and versions say which row versions a change made and replaced, which puts changes in
-- order.
CREATE TABLE {{ pieces.changes }} (
  pos pg_lsn NOT NULL, tx xid8 NOT NULL, ts timestamptz NOT NULL, member oid, file oid, command cid,
  version tid, old_version tid, op "char" NOT NULL, label text, vals text[]
{%- for column in pieces.typed %},
  {{ column.name }} {{ column.storage }}
{%- endfor %}
{%- if pieces.paired %}{% for column in pieces.typed %},
  old_{{ column.name }} {{ column.storage }}
{%- endfor %}{% endif %}
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

-- While the change table is full of rows that cannot be purged yet, a drain sets the switch, and the triggers write to
-- this indexed table instead.
CREATE TABLE {{ pieces.spill }} () INHERITS ({{ pieces.changes }})
WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX ON {{ pieces.spill }} (tx);
CREATE SEQUENCE {{ pieces.switch }};

-- A publication of all tables would otherwise forbid the purge.
ALTER TABLE {{ pieces.changes }} REPLICA IDENTITY FULL;
ALTER TABLE {{ pieces.spill }} REPLICA IDENTITY FULL;
