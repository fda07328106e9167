CREATE TRIGGER {{ name }} AFTER {{ event }} ON {{ c.table }} FOR EACH ROW
{% if skip.is_some() %}capture: {% endif %}BEGIN
  {% include "handler.sql" %}
{%- if let Some(skip) = skip %}
  -- MariaDB fires this even for a row that UPDATE IGNORE skipped. Two tests, since a subquery costs even unused.
  IF {{ skip.possible }} THEN
    IF {{ skip.certain }} THEN
      LEAVE capture;
    END IF;
  END IF;
{%- endif %}
{%- if images.len() > 1 && c.wiring.paired %}
  INSERT INTO {{ c.changes }} (op, ts,
    {{ c.slots() }},
    {{ c.old_slots() }})
  VALUES ('u', UTC_TIMESTAMP(6),
    {{ c.row("NEW") }},
    {{ c.row("OLD") }});
{%- else %}
  INSERT INTO {{ c.changes }} (op, ts, writer,
    {{ c.slots() }})
  VALUES
  {%- for (op, row) in images %}{% if !loop.first %},{% endif %}
    ('{{ op }}', UTC_TIMESTAMP(6), {% if images.len() > 1 %}CONNECTION_ID(){% else %}NULL{% endif %},
    {{ c.row(row) }})
  {%- endfor %};
{%- endif %}
END
