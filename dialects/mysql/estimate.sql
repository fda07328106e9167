SELECT max(table_rows)
FROM information_schema.tables
WHERE table_schema = database()
  AND table_name = {{ name }}
