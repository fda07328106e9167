SELECT column_name, 1
FROM information_schema.columns
WHERE table_schema = database()
  AND table_name = {{ name }}
  AND generation_expression <> ''
