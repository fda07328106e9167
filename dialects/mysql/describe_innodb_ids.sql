SELECT name, table_id
FROM information_schema.{{ view }}
WHERE locate({{ folder }}, name) = 1
