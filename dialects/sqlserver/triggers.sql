SELECT g.name, s.name, t.name,
  CASE WHEN g.is_disabled = 1 THEN N'disabled'
{%- if product.is_sql_server() %}
    WHEN CHARINDEX(N'rowtap.changes_', OBJECT_DEFINITION(g.object_id)) = 0 THEN N'switched off by a change to the table'
{%- endif %}
    WHEN EXISTS (SELECT 1 FROM sys.trigger_events AS e WHERE e.object_id = g.object_id AND e.is_first = 1) THEN N'first'
    ELSE N'not first' END,
  {% if product.is_sql_server() %}CONVERT(nvarchar(30), g.modify_date, 126){% else %}g.object_id{% endif %}
FROM sys.triggers AS g
JOIN sys.tables AS t ON t.object_id = g.parent_id
JOIN sys.schemas AS s ON s.schema_id = t.schema_id
WHERE g.name LIKE N'[_]rowtap[_]%'
{%- if let Some(names) = on %} AND t.name IN ({{ names }}){% endif %}
