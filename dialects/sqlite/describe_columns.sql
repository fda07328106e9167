SELECT name, type, "notnull", dflt_value, pk, hidden > 1
FROM pragma_table_xinfo(?1, 'main')
ORDER BY cid
