{#- Each row is a finding: true for a refusal or false for a risk, and then its message. -#}
WITH wanted AS (
  SELECT c.oid, c.relowner, c.relnamespace, format('%s.%s', n.nspname, c.relname) AS name
  FROM (VALUES {{ names }}) w (nspname, relname)
  JOIN pg_namespace n ON n.nspname = w.nspname::name
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = w.relname::name
), schema AS (
  SELECT oid, nspowner, EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'format') AS is_ours
  FROM pg_namespace n WHERE nspname = 'rowtap'
)
SELECT true, 'the server is a read-only replica, or the database is read-only; install on the primary'
WHERE pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean
UNION ALL
SELECT true, format('role "%s" cannot create the schema "rowtap"; run `GRANT CREATE ON DATABASE %I TO %1$I`',
  current_user, current_database())
WHERE NOT EXISTS (SELECT FROM schema) AND NOT has_database_privilege(current_database(), 'CREATE')
UNION ALL
SELECT true, 'a schema named "rowtap" exists that rowtap did not make; rename or drop it' FROM schema WHERE NOT is_ours
UNION ALL
SELECT true, format('rowtap was installed by role "%s"; install as that role or a member of it',
  pg_get_userbyid(nspowner))
FROM schema WHERE is_ours AND NOT pg_has_role(nspowner, 'USAGE')
UNION ALL
SELECT true, format('table "%s" belongs to role "%s"; install as that role or a member of it', name,
  pg_get_userbyid(relowner))
FROM wanted WHERE NOT pg_has_role(relowner, 'USAGE')
UNION ALL
{#- The schema's owner can read every change table, and alter the functions that the triggers run. #}
SELECT true, format('rowtap was installed by role "%1$s", which would gain rights on table "%2$s"; '
  'run `GRANT %3$s TO %1$I`, or run `rowtap uninstall --all` and install as a member of every table''s owner',
  pg_get_userbyid(nspowner), name, relowner::regrole)
FROM wanted, schema WHERE is_ours AND NOT pg_has_role(nspowner, relowner, 'USAGE')
UNION ALL
SELECT true, format('role "%s" cannot use the schema of table "%s"; run `GRANT USAGE ON SCHEMA %s TO %1$I`',
  current_user, name, relnamespace::regnamespace)
FROM wanted WHERE NOT has_schema_privilege(relnamespace, 'USAGE')
UNION ALL
SELECT false, format('publication "%s" is FOR ALL TABLES, so it will include rowtap''s tables; its subscribers '
  'stop until they have those tables too, or the publication is narrowed', pubname)
FROM pg_publication WHERE puballtables
UNION ALL
SELECT false, 'pg_dump still works for the owners of the database and of the captured tables; any other role that '
  'dumps this database needs `GRANT pg_read_all_data TO ROLE`, or `--exclude-schema rowtap`'
UNION ALL
SELECT false, 'a dump that leaves out the schema "rowtap", such as a dump of one schema or table, has rowtap''s '
  'triggers but not their functions; '
  'add `--schema rowtap`, or leave the _rowtap_ lines out of `pg_restore --list`, and restore with `--use-list`'
