SELECT table_name, column_name, column_type, collation_name, character_octet_length, is_nullable = 'NO',
  extra, generation_expression
FROM information_schema.columns
WHERE table_schema = database()
  AND {{ filter }}
ORDER BY ordinal_position
