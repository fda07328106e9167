{#- The columns that the server fills, each with 1 if it is generated and 0 if it is an identity column. -#}
SELECT name, 1 - CAST(is_identity AS int)
FROM sys.columns
WHERE object_id = OBJECT_ID({{ table }})
  AND (is_identity = 1 OR is_computed = 1 OR TYPE_NAME(system_type_id) = N'timestamp')
