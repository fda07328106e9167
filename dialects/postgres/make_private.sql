-- Default privileges may have given other roles rights here. Writers need none, and must not read or forge changes.
-- Every object is given to the schema's owner, so that the owner's rights do not depend on membership of a role.
DO $rowtap$
DECLARE
  schema_owner regrole := (SELECT nspowner FROM pg_namespace WHERE nspname = 'rowtap');
  object record;
  grantee text;
BEGIN
  FOR object IN
    SELECT 'TABLE ' || oid::regclass AS name, relowner AS owner, relacl AS acl
    FROM pg_class WHERE oid = ANY ('{ {{- relations -}} }'::regclass[])
    UNION ALL
    SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner))
    FROM pg_proc WHERE oid = ANY ('{ {{- functions -}} }'::regproc[])
{%- if with_schema %}
    UNION ALL
    SELECT 'SCHEMA rowtap', nspowner, nspacl FROM pg_namespace WHERE nspname = 'rowtap'
{%- endif %}
  LOOP
    FOR grantee IN
      SELECT DISTINCT CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
      FROM aclexplode(object.acl) a WHERE a.grantee <> object.owner
    LOOP
      EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', object.name, grantee);
    END LOOP;
    IF object.owner <> schema_owner THEN
      EXECUTE format('ALTER %s OWNER TO %s', object.name, schema_owner);
    END IF;
  END LOOP;
END $rowtap$;
