INSERT INTO {{ c.changes }} (op, ts,{% if halves %} writer,{% endif %}{% if note.is_some() %} cascade_id,{% endif %}
    {{ c.log_columns() }}
  {%- if paired %},
    {{ c.old_log_columns() }}
  {%- endif %})
  VALUES {% for (op, values) in rows %}{% if !loop.first %}, {% endif %}('{{ op }}', UTC_TIMESTAMP(6),
  {%- if halves %} CONNECTION_ID(),{% endif %}{% if let Some(note) = note %} {{ note }},{% endif %}
    {{ values }})
  {%- endfor %}
