CREATE TRIGGER {{ name }} BEFORE {{ event }} ON {{ c.table }}
WHEN {% if has_old_row %}EXISTS (SELECT 1 FROM {{ c.displaced }}){% endif %}
{%- for conflict in conflicts %}{% if has_old_row || !loop.first %}
  OR {% endif %}EXISTS (SELECT 1 FROM {{ c.table }} AS t WHERE {{ conflict }})
{%- endfor %}
BEGIN
{%- if let Some(row) = whole_row %}
  -- Older SQLite computes NEW's generated columns only from the columns that a trigger names.
  SELECT {{ row }};
{%- endif %}
  DELETE FROM {{ c.displaced }}
  WHERE ts <> julianday('now') OR seq < (SELECT max(seq) FROM {{ c.displaced }}) - {{ c.most_displaced() }}
  {%- if has_old_row %}
    OR {{ c.displaced_is("OLD") }} AND {{ c.displaced_equals_old() }}
  {%- endif %};
{%- for conflict in conflicts %}
  INSERT INTO {{ c.displaced }} (ts, rid,
    {{ c.log_columns(4) }})
  SELECT julianday('now'), {{ c.rowid("t") }},
    {{ c.row("t") }}
  FROM {{ c.table }} AS t
  WHERE {{ conflict }}
    AND NOT EXISTS (SELECT 1 FROM {{ c.displaced }} WHERE {{ c.displaced_is("t") }});
{%- endfor %}
END;
