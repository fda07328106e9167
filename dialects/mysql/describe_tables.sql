{# create_time has whole seconds, so a recent one may yet be given to another change. It is made unlike any other. -#}
SELECT table_name, table_type, engine,
  IF(create_time >= now() - INTERVAL 1 SECOND, now(6), create_time),
  create_options,
  TIMESTAMPDIFF(MICROSECOND, '1970-01-01', create_time),
  @@innodb_page_size
FROM information_schema.tables
WHERE table_schema = database()
  AND {{ filter }}
  AND table_type NOT IN ('VIEW', 'SEQUENCE')
