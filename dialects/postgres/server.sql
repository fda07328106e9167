SELECT pg_catalog.current_setting('server_version_num'),
  pg_catalog.current_schemas(false),
  pg_catalog.current_database(),
  pg_catalog.current_setting('synchronous_commit'),
  pg_catalog.current_setting('idle_session_timeout', true),
  pg_catalog.getdatabaseencoding()
