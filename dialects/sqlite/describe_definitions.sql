SELECT name, sql
FROM sqlite_master
WHERE type = 'index' AND sql IS NOT NULL
  OR type = 'table' AND sql LIKE '%json_valid%'
