{#- The statements that keep pg_dump working for the owners of the database and of the captured tables. pg_dump reads
    every table and sequence, including rowtap's. An owner who cannot read all the captured tables gets no right here,
    and could not dump the database before either. -#}
WITH captured AS (
    SELECT c.* FROM rowtap.captures
    JOIN pg_namespace n ON n.nspname = (settings::json #>> '{table,schema}')::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (settings::json #>> '{table,name}')::name
  ), owners AS MATERIALIZED (
    SELECT r.oid, NOT EXISTS (
      SELECT FROM captured c
      WHERE NOT has_table_privilege(r.oid, c.oid, 'SELECT') OR c.relrowsecurity AND NOT r.rolbypassrls
        AND (c.relforcerowsecurity OR NOT pg_has_role(r.oid, c.relowner, 'USAGE'))) AS reads_all
    FROM pg_roles r
    WHERE r.oid IN (SELECT relowner FROM captured UNION SELECT datdba FROM pg_database WHERE datname = current_database())
  )
  SELECT format('GRANT USAGE ON SCHEMA rowtap TO %s', oid::regrole)
  FROM owners WHERE reads_all AND NOT has_schema_privilege(oid, 'rowtap', 'USAGE')
  UNION ALL
  SELECT format(CASE WHEN reads_all THEN 'GRANT SELECT ON %s TO %s' ELSE 'REVOKE SELECT ON %s FROM %s' END,
    c.oid::regclass, o.oid::regrole)
  FROM owners o, pg_class c
  WHERE c.relnamespace = 'rowtap'::regnamespace AND c.relkind IN ('r', 'S') AND CASE WHEN reads_all
    THEN NOT has_table_privilege(o.oid, c.oid, 'SELECT')
    -- These two tables hold keys of every captured table. A role that drains has more than SELECT, and keeps its
    -- rights.
    ELSE c.relname IN ('positions', 'journal')
      AND ARRAY(SELECT privilege_type FROM aclexplode(c.relacl) WHERE grantee = o.oid) = '{SELECT}' END
