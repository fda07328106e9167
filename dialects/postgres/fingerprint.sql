SELECT {{ started }}, oid, datname, {{ system_identifier }}
FROM pg_catalog.pg_database
WHERE datname = pg_catalog.current_database()
