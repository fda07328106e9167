-- Does what the triggers do, without firing them. If this fails, the triggers would fail the application's writes.
{%- if pieces.product.is_sql_server() %}
EXECUTE (N'DECLARE @base bigint;
  SET @base = NEXT VALUE FOR {{ pieces.sequence }};
  INSERT INTO {{ pieces.changes }} (pos, ts, op) VALUES (@base + 1, SYSUTCDATETIME(), ''x'')') AS USER = 'rowtap';
DELETE FROM {{ pieces.changes }};
{%- endif %}
WITH inserted AS (
    SELECT TOP (0) {{ pieces.columns_read() }}
    FROM {{ pieces.table }}),
  deleted AS (SELECT * FROM inserted)
INSERT INTO {{ pieces.changes }} (pos, ts, op, stale, whole,
      {{ pieces.log_columns() }})
    SELECT 1, SYSUTCDATETIME(), 'd', {{ pieces.old_is_stale(KeyNames::OfTable) }}, {{ pieces.old_row() }}
    UNION ALL
    SELECT 2, SYSUTCDATETIME(), 'i', {{ pieces.new_is_stale() }}, {{ pieces.new_row() }}{{ pieces.seek_hint() }};
