SELECT relname
FROM pg_class
WHERE relnamespace = to_regnamespace('rowtap') AND relkind IN ('r', 'S')
