-- A key that names no columns of its parent refers to the primary key.
SELECT k.id, 1, NULL, t.name, k."from", NULL, k."table",
  coalesce(k."to", (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1))
FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
WHERE t.type = 'table'
ORDER BY t.name, k.id
