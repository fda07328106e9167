SELECT attname
FROM pg_attribute
WHERE attrelid = {{ table }}::regclass AND NOT attnotnull AND NOT attisdropped
