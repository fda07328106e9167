{% macro insert() -%}
INSERT INTO {{ pieces.changes }} WITH (ROWLOCK) (pos, ts, writer, op, stale, whole,
      {{ pieces.log_columns() }})
{%- endmacro -%}

CREATE TRIGGER {{ name }} ON {{ pieces.table }}{% if pieces.product.is_sql_server() %} WITH EXECUTE AS 'rowtap'{% endif %} AFTER {{ event }} AS
BEGIN
{%- if let Some(allowed) = pieces.allowed_types() %}
  -- _rowtap_guard reads here which types each column may be given, by its id, without stopping capture:
  {{ allowed }}
{%- endif %}
  SET NOCOUNT ON;
  SET ROWCOUNT 0;
  DECLARE @rows bigint, @base bigint, @ts datetime2(6) = SYSUTCDATETIME();
  SELECT @rows = COUNT_BIG(*) FROM {% if event == "DELETE" %}deleted{% else %}inserted{% endif %};
  IF @rows = 0 RETURN;
  SET @base = NEXT VALUE FOR {{ pieces.sequence }};
  IF @rows >= {{ STRIDE / 2 }}
    -- The statement has too many rows to number, so the table is sent again instead.
    INSERT INTO {{ pieces.changes }} WITH (ROWLOCK) (pos, ts, op) VALUES (@base + 1, @ts, 'x');
{%- if event == "UPDATE" && !pieces.key.is_empty() %}
  ELSE IF @rows = 1 AND EXISTS (
    SELECT {{ pieces.key_of("r") }} FROM (SELECT TOP (1) {{ pieces.key_of("r") }} FROM deleted AS r) AS r
    INTERSECT SELECT {{ pieces.key_of("r") }} FROM (SELECT TOP (1) {{ pieces.key_of("r") }} FROM inserted AS r) AS r)
    {{ insert() }}
    SELECT @base + 1, @ts, @@SPID, 'o', 0, {{ pieces.old_row() }}
    UNION ALL
    SELECT @base + 2, @ts, @@SPID, 'n', {{ pieces.new_is_stale() }}, {{ pieces.new_row() }};
  ELSE
    -- Old and new rows come unpaired. Keys that lose their row go first, then keys that keep one, then keys that gain
    -- one.
    {{ insert() }}
    SELECT @base + ROW_NUMBER() OVER (ORDER BY stage, {{ pieces.key_log_columns() }}, is_new), @ts, @@SPID,
      SUBSTRING('doni', stage + is_new + 1, 1), CASE WHEN stage = 0 THEN {{ pieces.old_is_stale(KeyNames::OfChangeTable) }} ELSE stale END, whole,
      {{ pieces.log_columns() }}
    FROM (
      SELECT sides.*, CASE WHEN COUNT_BIG(*) OVER (PARTITION BY {{ pieces.key_log_columns() }}) = 2
        AND SUM(is_new) OVER (PARTITION BY {{ pieces.key_log_columns() }}) = 1 THEN 1 ELSE 2 * is_new END AS stage
      FROM (
        SELECT 0, 0, {{ pieces.old_row() }}
        UNION ALL
        SELECT 1, {{ pieces.new_is_stale() }}, {{ pieces.new_row() }}
      ) AS sides (is_new, stale, whole,
      {{ pieces.log_columns() }})
    ) AS r{{ pieces.seek_hint() }};
{%- else %}
  ELSE
    {{ insert() }}
  {%- if event != "INSERT" %}
    SELECT @base + ROW_NUMBER() OVER (ORDER BY (SELECT NULL)), @ts, @@SPID, 'd', {{ pieces.old_is_stale(KeyNames::OfTable) }}, {{ pieces.old_row() }}
  {%- endif %}
  {%- if event == "UPDATE" %}
    UNION ALL
  {%- endif %}
  {%- if event != "DELETE" %}
    SELECT @base + @rows + ROW_NUMBER() OVER (ORDER BY (SELECT NULL)), @ts, @@SPID, 'i', {{ pieces.new_is_stale() }}, {{ pieces.new_row() }}
  {%- endif %}{{ pieces.seek_hint() }};
{%- endif %}
END
