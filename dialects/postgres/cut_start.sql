SELECT pg_current_snapshot(),
  pg_relation_size({{ changes }}) / current_setting('block_size')::int,
  pg_relation_size({{ spill }}) > 0
