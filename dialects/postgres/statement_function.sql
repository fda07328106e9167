{#- SET search_path would cost every write, so each name and operator is qualified instead. A write of one row
    pays mostly for starting things: each expression, each function in one, and each window.

    A row's position is the WAL's. The halves of an update must be neighbours, so those are numbered from the
    statement's, which takes a window. A row of the change table takes more than one byte of WAL, so the numbers stay
    below the position of any statement that comes after. They are added as integers, since adding to a pg_lsn goes
    through text. -#}
{% macro writes() -%}
pg_catalog.pg_stat_get_xact_tuples_inserted(TG_RELID)
    OPERATOR(pg_catalog.+) pg_catalog.pg_stat_get_xact_tuples_updated(TG_RELID)
    OPERATOR(pg_catalog.+) pg_catalog.pg_stat_get_xact_tuples_deleted(TG_RELID)
{%- endmacro -%}

{#- It gives every column, in order and in its very type, which spares a union one more projection. -#}
{% macro select(position, ts, op, rows) -%}
SELECT {{ position }}, pg_catalog.pg_current_xact_id(), {{ ts }},
    {% if *op == 'o' %}NULL, NULL{% else %}{% if halves %}writes{% else %}{{ writes() }}{% endif %}, pg_catalog.pg_trigger_depth(){% endif -%}
    , '{{ op }}'::pg_catalog."char", NULL::pg_catalog.oid, NULL::pg_catalog.text, NULL::pg_catalog.text[],
    {{ c.values() }}
  FROM {{ rows }} r
{%- endmacro -%}

{% macro log(table) -%}
{% if halves -%}
  -- Most updates are of one row, whose halves need no numbering. A second old row shows that there are more.
  INSERT INTO {{ table }}
  ({{ select(now, "ts", &'n', "new_rows") }} LIMIT 1)
  UNION ALL
  ({{ select(now, "ts", &'o', "old_rows") }} LIMIT 2);
  GET DIAGNOSTICS logged = ROW_COUNT;
  IF logged OPERATOR(pg_catalog.<) 3 THEN
    RETURN NULL;
  END IF;

  base := {{ now_as_number }};
  INSERT INTO {{ table }}
  ({{ select(numbered, "ts", &'o', "old_rows") }} OFFSET 2)
  UNION ALL
  ({{ select(numbered, "ts", &'n', "new_rows") }} OFFSET 1);
{%- else -%}
  INSERT INTO {{ table }}
  {% for (op, rows) in images %}{{ select(now, "pg_catalog.clock_timestamp()", op, rows) }}{% endfor %};
{%- endif %}
{%- endmacro -%}

{% let now = "pg_catalog.pg_current_wal_insert_lsn()" -%}
{% let now_as_number = format!("{now} OPERATOR(pg_catalog.-) '0/0'::pg_catalog.pg_lsn") -%}
{% let numbered = "pg_catalog.pg_lsn((base OPERATOR(pg_catalog.+) pg_catalog.row_number() OVER ())::pg_catalog.numeric)" -%}
{% let halves = images.len() > 1 -%}
CREATE FUNCTION rowtap.{{ role }}_{{ c.id }}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
AS $rowtap$
#variable_conflict use_variable
DECLARE
  shape pg_catalog.text[];
  base pg_catalog.int8;
{%- if halves %}
  logged pg_catalog.int8;
  ts pg_catalog.timestamptz := pg_catalog.clock_timestamp();
  writes pg_catalog.int8 := {{ writes() }};
{%- endif %}
BEGIN
  IF (CASE WHEN TG_RELID OPERATOR(pg_catalog.=) rowtap.table_{{ c.id }}()
    THEN rowtap.shape_{{ c.id }}(rowtap.table_{{ c.id }}()) IS NOT NULL ELSE true END)
    OR {{ c.spills() }}
  THEN
    shape := CASE WHEN TG_RELID OPERATOR(pg_catalog.=) rowtap.table_{{ c.id }}()
      THEN rowtap.shape_{{ c.id }}(rowtap.table_{{ c.id }}()) ELSE rowtap.shape_{{ c.id }}(TG_RELID) END;
    IF shape IS NOT NULL THEN
      base := {{ now_as_number }};
    {%- for (op, rows) in images %}
      EXECUTE pg_catalog.concat('INSERT INTO {{ c.spill }} (pos, tx, ts, writes, depth, op, label, vals)
        SELECT {{ numbered.replace("base", "$1") }},
          pg_catalog.pg_current_xact_id(), $2, $3, pg_catalog.pg_trigger_depth(), ''{{ op }}'', $4, ', shape[2], ' FROM {{ rows }} r')
      USING base, {% if halves %}ts, writes{% else %}pg_catalog.clock_timestamp(), {{ writes() }}{% endif %}, shape[1];
    {%- endfor %}
      RETURN NULL;
    END IF;
{%- if !c.typed.is_empty() %}

    {% filter indent(2) %}{{ log(c.spill) }}{% endfilter %}
    RETURN NULL;
{%- endif %}
  END IF;
{%- if !c.typed.is_empty() %}

  {{ log(c.changes) }}
{%- endif %}
  RETURN NULL;
END $rowtap$;

REVOKE ALL ON FUNCTION rowtap.{{ role }}_{{ c.id }}() FROM PUBLIC;
