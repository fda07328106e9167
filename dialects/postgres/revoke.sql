-- Default privileges may have let others in. Writers need nothing here, and must not read or forge changes.
DO $rowtap$
DECLARE
  grantee text;
BEGIN
  FOR grantee IN
    SELECT DISTINCT CASE WHEN a.grantee = 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
    FROM {{ catalog }} o, aclexplode(o.{{ acl }}) a
    WHERE o.oid IN ({{ oids }}) AND a.grantee <> o.{{ owner }}
  LOOP
    EXECUTE 'REVOKE ALL ON {{ object }} FROM ' || grantee;
  END LOOP;
END $rowtap$;
