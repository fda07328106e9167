CREATE TRIGGER _rowtap_trial AFTER INSERT ON _rowtap_trial FOR EACH ROW
BEGIN
  -- Uses the rights and tables that the triggers for {{ c.changes }} will use, and hides no error.
  {%- include "use_anchor.sql" %}
  INSERT INTO {{ c.changes }} (op, ts,
    {{ c.log_columns() }})
  SELECT 'v', UTC_TIMESTAMP(6),
    {{ c.row("x") }}
  FROM {{ c.table }} AS x WHERE FALSE;
  INSERT INTO {{ c.changes }} (op, ts) VALUES ('v', UTC_TIMESTAMP(6));
  DELETE FROM {{ c.changes }} WHERE seq = LAST_INSERT_ID();
{%- for query in cascades %}
  SET @_rowtap_locked = ({{ query }});
{%- endfor %}
END
