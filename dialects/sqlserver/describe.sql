{#- Several results in one batch. Each row has its table's id and the kind of row, and then the fields of that kind.
    Babelfish's sys.columns has names in lower case. -#}
{% macro column_name() -%}
{% if product.is_sql_server() %}c.name{% else %}COALESCE((
  SELECT n.column_name FROM information_schema.columns AS n
  WHERE n.table_schema = s.name AND n.table_name = t.name AND n.ordinal_position = c.column_id), c.name){% endif %}
{%- endmacro -%}

SELECT t.object_id, N'table', s.name, t.name, t.is_memory_optimized,
{%- if product.is_sql_server() %}
  CONVERT(nvarchar(30), t.modify_date, 126),
  (SELECT COUNT(*) FROM sys.security_predicates AS p JOIN sys.security_policies AS y ON y.object_id = p.object_id
    WHERE p.target_object_id = t.object_id AND p.predicate_type = 0 AND y.is_enabled = 1)
{%- else %} NULL, 0{% endif %}
FROM {% include "named_tables.sql" %};

SELECT t.object_id, N'column', c.column_id, {{ column_name() }},
  COALESCE(TYPE_NAME(CASE WHEN c.system_type_id = 240 THEN c.user_type_id ELSE c.system_type_id END),
    TYPE_NAME(c.user_type_id)),
  CONCAT(c.max_length, N' ', c.precision, N' ', c.scale), c.collation_name,
  CASE WHEN c.encryption_type IS NOT NULL THEN N'encrypted'
    WHEN c.is_masked = 1 AND HAS_PERMS_BY_NAME(NULL, N'DATABASE', N'UNMASK') = 0 THEN N'masked' END
FROM {% include "named_tables.sql" %}
JOIN sys.columns AS c ON c.object_id = t.object_id
WHERE c.is_hidden = 0 AND c.is_column_set = 0
ORDER BY t.object_id, c.column_id;

SELECT t.object_id, N'key', i.index_id, {{ column_name() }}, i.is_primary_key, c.is_nullable, k.is_descending_key
FROM {% include "named_tables.sql" %}
JOIN sys.indexes AS i ON i.object_id = t.object_id
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id
WHERE i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0 AND k.key_ordinal > 0
ORDER BY t.object_id, i.is_primary_key DESC, i.index_id, k.key_ordinal;

{# The application's triggers that can run ahead of rowtap's: the table's own, and those of tables that it cascades to. -#}
SELECT t.object_id, N'trigger', e.type_desc, e.is_first
FROM {% include "named_tables.sql" %}
JOIN sys.triggers AS g ON g.parent_id = t.object_id
JOIN sys.trigger_events AS e ON e.object_id = g.object_id
WHERE g.is_instead_of_trigger = 0 AND g.name NOT LIKE N'[_]rowtap[_]%'
UNION ALL
SELECT t.object_id, N'trigger', NULL, NULL
FROM {% include "named_tables.sql" %}
JOIN sys.foreign_keys AS f ON f.referenced_object_id = t.object_id
JOIN sys.triggers AS g ON g.parent_id = f.parent_object_id
WHERE f.delete_referential_action + f.update_referential_action > 0 AND g.name NOT LIKE N'[_]rowtap[_]%'
{%- if product.is_sql_server() %};

SELECT t.object_id, N'storage', p.partition_id, u.allocation_unit_id
FROM {% include "named_tables.sql" %}
JOIN sys.partitions AS p ON p.object_id = t.object_id AND p.index_id <= 1
JOIN sys.allocation_units AS u ON u.container_id = p.hobt_id AND u.type = 1
{%- endif %}
