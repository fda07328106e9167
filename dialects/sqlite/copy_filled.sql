SELECT name, 1
FROM pragma_table_xinfo({{ name }})
WHERE hidden > 1
