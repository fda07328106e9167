CREATE FUNCTION rowtap.truncate_{{ pieces.id }}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $rowtap$ BEGIN
  -- TRUNCATE ONLY leaves the rows of children, so a table that has children must be sent again.
  INSERT INTO {{ pieces.changes }} (pos, tx, ts, op)
  SELECT {{ POSITION }},
    pg_current_xact_id(), clock_timestamp(), CASE WHEN EXISTS (
      SELECT FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhparent WHERE p.oid = TG_RELID AND p.relkind = 'r'
    ) THEN 'x' ELSE 't' END;
  RETURN NULL;
END $rowtap$;
