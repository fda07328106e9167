SELECT TYPE_NAME(system_type_id)
FROM sys.columns
WHERE object_id = OBJECT_ID({{ table }}) AND name = {{ column }}
