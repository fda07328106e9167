-- Called from a trigger's WHEN clause, which runs as each row is written and before any AFTER trigger, so
-- rows are logged in their true order. It returns false, and the trigger itself never fires.
CREATE FUNCTION rowtap.row_{{ c.id }}(op "char", member oid, r anyelement) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER
AS $rowtap$
#variable_conflict use_variable
DECLARE
  -- The comparison keeps the table's OID in the plan.
  shape pg_catalog.text[] := CASE WHEN member OPERATOR(pg_catalog.=) rowtap.table_{{ c.id }}()
    THEN rowtap.shape_{{ c.id }}(rowtap.table_{{ c.id }}()) ELSE rowtap.shape_{{ c.id }}(rowtap.table_{{ c.id }}()) END;
  pos pg_catalog.pg_lsn := pg_catalog.pg_current_wal_insert_lsn();
BEGIN
{%- if c.family == Family::Partitioned %}
  -- A move between partitions is a delete and an insert, and then an update of no table in particular.
  IF member OPERATOR(pg_catalog.=) 0::pg_catalog.oid THEN
    RETURN false;
  END IF;
{%- endif %}
{%- if c.family == Family::Inherited %}
  -- A child that has left the family keeps its triggers, and may have lost columns since.
  IF member OPERATOR(pg_catalog.<>) rowtap.table_{{ c.id }}() AND NOT EXISTS (
    WITH RECURSIVE line (oid) AS (
      SELECT member
      UNION SELECT i.inhparent FROM line l JOIN pg_catalog.pg_inherits i ON i.inhrelid OPERATOR(pg_catalog.=) l.oid)
    SELECT FROM line l WHERE l.oid OPERATOR(pg_catalog.=) rowtap.table_{{ c.id }}()
  ) THEN
    RETURN false;
  END IF;
{%- endif %}
{%- if !c.typed.is_empty() %}
{%- for table in c.tables() %}
  IF shape IS NULL{% if loop.first %} AND NOT {{ c.spills() }}{% endif %} THEN
    INSERT INTO {{ table }} (pos, tx, ts, member, op,
      {{ c.slots() }})
    VALUES (pos, pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), member, op,
      {{ c.values() }});
    RETURN false;
  END IF;
{%- endfor %}
{%- endif %}
  EXECUTE pg_catalog.concat('INSERT INTO {{ c.spill }} (pos, tx, ts, member, op, label, vals)
    SELECT $1, pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), $2, $3, $4, ', shape[2],
    ' FROM (SELECT ($5).*) r')
  USING pos, member, op, shape[1], r;
  RETURN false;
END $rowtap$;

-- WHEN clauses run as the writer, who cannot call this by name without USAGE on the schema.
GRANT EXECUTE ON FUNCTION rowtap.row_{{ c.id }} TO PUBLIC;
