SELECT column_name
FROM information_schema.columns
WHERE table_schema = database()
  AND table_name = {{ name }}
  AND is_nullable = 'YES'
