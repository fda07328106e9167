-- While an old snapshot is open, VACUUM must keep every purged row, and each drain reads past them all. TRUNCATE need
-- not. This empties a change table that way and puts its pending rows back, in one transaction. `kept` is an empty
-- array of its rows. Writers wait meanwhile, so the caller sets a statement_timeout.
CREATE FUNCTION rowtap.shed(kept anyarray) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms'
AS $rowtap$
DECLARE
  few CONSTANT int := 10000;
  changes regclass;
  pending bigint;
BEGIN
  SELECT c.oid INTO STRICT changes FROM pg_class c JOIN pg_type t ON t.oid = c.reltype
  WHERE t.typarray = pg_typeof(kept) AND c.relnamespace = 'rowtap'::regnamespace AND c.relname LIKE 'changes\_%';
  -- Any other level would miss the rows that commit while the lock is awaited.
  IF current_setting('transaction_isolation') <> 'read committed'
    -- A snapshot is old if it was open before the last run was logged.
    OR (SELECT max(age(horizon)) FROM (
      SELECT backend_xmin FROM pg_stat_activity WHERE coalesce(datname = current_database(), true)
      UNION ALL SELECT s.xmin FROM pg_replication_slots s
    ) h (horizon)) > (SELECT min(age(xmin)) FROM rowtap.runs) IS NOT TRUE
    -- A reader, such as pg_dump, would not let go in time.
    OR EXISTS (SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
      WHERE d.datname = current_database() AND l.relation = changes AND l.mode <> 'RowExclusiveLock')
  THEN
    RETURN;
  END IF;
  EXECUTE format('SELECT count(*) FROM (SELECT FROM %s LIMIT %s) c', changes, few) INTO pending;
  IF pending < few THEN
    EXECUTE format('LOCK TABLE %s IN ACCESS EXCLUSIVE MODE', changes);
    EXECUTE format('SELECT ARRAY(SELECT c FROM %s c)', changes) INTO kept;
    EXECUTE format('TRUNCATE %s', changes);
    EXECUTE format('INSERT INTO %s SELECT * FROM unnest($1)', changes) USING kept;
  END IF;
END $rowtap$;

REVOKE ALL ON FUNCTION rowtap.shed FROM PUBLIC;
