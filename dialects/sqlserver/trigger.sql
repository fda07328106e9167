{% macro insert() -%}
INSERT INTO {{ c.changes }} WITH (ROWLOCK) (pos, ts, writer, op, stale, whole,
      {{ c.slots() }})
{%- endmacro -%}

CREATE TRIGGER {{ name }} ON {{ c.table }}{% if c.genuine %} WITH EXECUTE AS 'rowtap'{% endif %} AFTER {{ event }} AS
BEGIN
{%- if let Some(allowed) = c.allowed_types() %}
  -- _rowtap_guard reads here which types each column may be given, by its id, without stopping capture:
  {{ allowed }}
{%- endif %}
  SET NOCOUNT ON;
  SET ROWCOUNT 0;
  DECLARE @rows bigint, @base bigint, @ts datetime2(6) = SYSUTCDATETIME();
  SELECT @rows = COUNT_BIG(*) FROM {% if event == "DELETE" %}deleted{% else %}inserted{% endif %};
  IF @rows = 0 RETURN;
  SET @base = NEXT VALUE FOR {{ c.sequence }};
  IF @rows >= {{ STRIDE / 2 }}
    -- The table is sent again instead.
    INSERT INTO {{ c.changes }} WITH (ROWLOCK) (pos, ts, op) VALUES (@base + 1, @ts, 'x');
{%- if event == "UPDATE" && !c.key.is_empty() %}
  ELSE IF @rows = 1 AND EXISTS (
    SELECT {{ c.key_of("r") }} FROM (SELECT TOP (1) {{ c.key_of("r") }} FROM deleted AS r) AS r
    INTERSECT SELECT {{ c.key_of("r") }} FROM (SELECT TOP (1) {{ c.key_of("r") }} FROM inserted AS r) AS r)
    {{ insert() }}
    SELECT @base + 1, @ts, @@SPID, 'o', 0, {{ c.old_row() }}
    UNION ALL
    SELECT @base + 2, @ts, @@SPID, 'n', {{ c.new_is_stale() }}, {{ c.new_row() }};
  ELSE
    -- Old and new rows come unpaired. Keys that are left go first, then those that stay, then those that are taken.
    {{ insert() }}
    SELECT @base + ROW_NUMBER() OVER (ORDER BY stage, {{ c.key_slots() }}, is_new), @ts, @@SPID,
      SUBSTRING('doni', stage + is_new + 1, 1), CASE WHEN stage = 0 THEN {{ c.old_is_stale(true) }} ELSE stale END, whole,
      {{ c.slots() }}
    FROM (
      SELECT sides.*, CASE WHEN COUNT_BIG(*) OVER (PARTITION BY {{ c.key_slots() }}) = 2
        AND SUM(is_new) OVER (PARTITION BY {{ c.key_slots() }}) = 1 THEN 1 ELSE 2 * is_new END AS stage
      FROM (
        SELECT 0, 0, {{ c.old_row() }}
        UNION ALL
        SELECT 1, {{ c.new_is_stale() }}, {{ c.new_row() }}
      ) AS sides (is_new, stale, whole,
      {{ c.slots() }})
    ) AS r{{ c.seeking() }};
{%- else %}
  ELSE
    {{ insert() }}
  {%- if event != "INSERT" %}
    SELECT @base + ROW_NUMBER() OVER (ORDER BY (SELECT NULL)), @ts, @@SPID, 'd', {{ c.old_is_stale(false) }}, {{ c.old_row() }}
  {%- endif %}
  {%- if event == "UPDATE" %}
    UNION ALL
  {%- endif %}
  {%- if event != "DELETE" %}
    SELECT @base + @rows + ROW_NUMBER() OVER (ORDER BY (SELECT NULL)), @ts, @@SPID, 'i', {{ c.new_is_stale() }}, {{ c.new_row() }}
  {%- endif %}{{ c.seeking() }};
{%- endif %}
END
