{% macro gone() -%}
{% for image in images %}{{ c.displaced_is(image.row) }} OR {% endfor -%}
NOT EXISTS (SELECT 1 FROM {{ c.table }} AS t WHERE {{ c.displaced_is("t") }})
{%- endmacro -%}

CREATE TRIGGER {{ name }} AFTER {{ event }} ON {{ c.table }}
BEGIN
  INSERT INTO {{ c.changes }} (op, ts, rid,
    {{ c.log_columns(4) }})
  SELECT 'd', ts, rid,
    {{ c.log_columns(4) }}
  FROM {{ c.displaced }}
  WHERE ts = julianday('now')
    AND ({{ gone() }});
  DELETE FROM {{ c.displaced }}
  WHERE ts <> julianday('now')
    OR {{ gone() }};
{%- for image in images %}
  INSERT INTO {{ c.changes }} (op, ts, rid,
    {{ c.log_columns(4) }}, stale)
  VALUES ('{{ image.op }}', julianday('now'), {{ c.rowid(image.row) }},
    {{ c.row(image.row) }},
    {{ image.stale }});
{%- endfor %}
END;
