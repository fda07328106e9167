SELECT name, tbl_name
FROM sqlite_master
WHERE type = 'trigger'
  AND name GLOB ?1 || '*'
