{%- if locking.is_some() -%}
{#- With no snapshot to read in, the chunk's range stays locked until the change table's last position is read. -#}
SET LOCK_TIMEOUT 300;
BEGIN TRANSACTION;
{% endif -%}
SELECT {% if let Some(limit) = limit %}TOP ({{ limit }}) {% endif %}{{ values }}
FROM {{ table }} AS t{% if locking.is_some() %} WITH (SERIALIZABLE){% endif %}
{%- if let Some(after) = after %}
WHERE {{ after }}
{%- endif %}
{%- if limit.is_some() %}
ORDER BY {{ order }}
{%- endif %};
{%- if let Some(changes) = locking %}
SELECT COALESCE(MAX(pos), 0) FROM {{ changes }}{{ hint }};
COMMIT;
{%- endif %}
