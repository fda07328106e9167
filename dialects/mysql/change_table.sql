CREATE TABLE {{ c.changes }} (
  seq BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
  op BINARY(1) NOT NULL, ts DATETIME(6) NOT NULL, writer BIGINT UNSIGNED, cascade_id BIGINT UNSIGNED
{%- for column in c.columns %},
  {{ column.name }} {{ column.storage }} NULL
{%- endfor %}
{%- if c.metadata.paired %}{% for column in c.columns %},
  {{ column.old_name }} {{ column.storage }} NULL
{%- endfor %}{% endif %}
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC
