SELECT name
FROM pragma_table_info({{ name }})
WHERE NOT "notnull"
  AND pk = 0
