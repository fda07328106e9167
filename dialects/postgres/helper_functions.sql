-- The next two functions are declared immutable so that the planner evaluates them once. A plan that holds the table's
-- OID is made again after any change to the table. A snapshot from before the install must find the table by its name.
CREATE FUNCTION rowtap.table_{{ pieces.id }}() RETURNS regclass
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp
AS $rowtap$ BEGIN
  RETURN coalesce(
    (SELECT tgrelid FROM pg_trigger WHERE {{ pieces.is_truncate_trigger() }} LIMIT 1)::regclass,
    to_regclass({{ pieces.table_literal }}));
EXCEPTION WHEN insufficient_privilege THEN
  RETURN NULL;
END $rowtap$;

CREATE FUNCTION rowtap.shape_{{ pieces.id }}(rel regclass, no_row anyelement) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp
AS $rowtap$ BEGIN
  RETURN rowtap.other_columns(rel, no_row,
    ids => ARRAY[{{ pieces.ids }}]::int2[],
    names => ARRAY[{{ pieces.names }}]::text[],
    types => ARRAY[{{ pieces.types }}]::oid[],
    hidden_ids => ARRAY[{{ pieces.hidden_ids }}]::int2[],
    hidden_names => ARRAY[{{ pieces.hidden_names }}]::text[]);
END $rowtap$;

-- Called by a trigger that fired on a table other than the captured table. If the writer's snapshot does not show which
-- table is captured, a change may have been missed, so the captured table is sent again.
CREATE FUNCTION rowtap.other_table_{{ pieces.id }}(captured regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $rowtap$ BEGIN
  INSERT INTO {{ pieces.changes }} (pos, tx, ts, op)
  SELECT {{ POSITION }},
    pg_current_xact_id(), clock_timestamp(), 'x'
  WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = captured AND {{ pieces.is_truncate_trigger() }});
END $rowtap$;
