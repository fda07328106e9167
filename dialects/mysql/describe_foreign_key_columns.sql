SELECT table_name, constraint_name, column_name, referenced_table_name, referenced_column_name,
  referenced_table_schema <> table_schema
FROM information_schema.key_column_usage
WHERE table_schema = database()
  AND {{ filter }}
  AND referenced_table_name IS NOT NULL
ORDER BY ordinal_position
