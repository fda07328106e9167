{#- SET search_path would cost every write, so each name and operator is qualified instead. A write of one row pays
    mostly to set up each expression and each function call. So the usual case is one test and one INSERT.

    The planner folds shape_N() to a constant. Each test keeps the comparison with table_N() beside it, which holds
    the table's OID in the plan. -#}
{% let row = images[images.len() - 1].1 -%}
{% let changed_columns = pieces.changed_columns(row) -%}
{% let columns = pieces.head_columns() -%}

{% macro head(op, image) -%}
{{ POSITION }},
      pg_catalog.pg_current_xact_id(), pg_catalog.clock_timestamp(), {{ pieces.if_shared("TG_RELID, ") -}}
      pg_catalog.pg_relation_filenode(TG_RELID), {{ row }}.cmin, '{{ op }}', {{ image }}.ctid
{%- endmacro -%}

{% macro as_text(op, image) -%}
INSERT INTO {{ pieces.spill }} ({{ columns }}, label, vals)
    VALUES ({{ head(op, image) }}, shape[1], vals);
{%- endmacro -%}

CREATE FUNCTION rowtap.{{ role }}_{{ pieces.id }}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
AS $rowtap$
#variable_conflict use_variable
BEGIN
{%- if !pieces.typed.is_empty() %}
  IF (CASE WHEN {{ pieces.is_captured(role) }}
    THEN {{ changed_columns }} IS NULL END)
    AND NOT {{ pieces.spills() }}
  THEN
  {%- if images.len() > 1 && pieces.paired %}
    INSERT INTO {{ pieces.changes }} ({{ columns }}, old_version,
      {{ pieces.log_columns("") }},
      {{ pieces.log_columns("old_") }})
    VALUES ({{ head("u", "NEW") }}, OLD.ctid,
      {{ pieces.values("NEW") }},
      {{ pieces.values("OLD") }});
  {%- else %}{% for (op, image) in images %}
    INSERT INTO {{ pieces.changes }} ({{ columns }},
      {{ pieces.log_columns("") }})
    VALUES ({{ head(op, image) }},
      {{ pieces.values(image) }});
  {%- endfor %}{% endif %}
    RETURN NULL;
  END IF;
{% endif %}
  -- Rows go to the spill while the switch is set, and once the table's columns have changed.
  DECLARE
    shape pg_catalog.text[] := CASE WHEN {{ pieces.is_captured(role) }}
      THEN {{ changed_columns }} ELSE '{}' END;
    vals pg_catalog.text[];
  BEGIN
    IF shape IS NOT NULL AND shape[1] IS NULL THEN
      PERFORM rowtap.other_table_{{ pieces.id }}(rowtap.table_{{ pieces.id }}());
      RETURN NULL;
    END IF;
{%- for (op, image) in images %}

    IF shape IS NOT NULL THEN
      EXECUTE shape[2] INTO vals USING {{ image }};
    END IF;
  {%- if !pieces.typed.is_empty() %}
    IF shape IS NULL OR pg_catalog.starts_with(shape[1], '+') THEN
      {% filter indent(2) %}INSERT INTO {{ pieces.spill }} ({{ columns }}, label, vals,
      {{ pieces.log_columns("") }})
    VALUES ({{ head(op, image) }}, shape[1], vals,
      {{ pieces.values(image) }});{% endfilter %}
    ELSE
      {% filter indent(2) %}{{ as_text(op, image) }}{% endfilter %}
    END IF;
  {%- else %}
    {{ as_text(op, image) }}
  {%- endif %}
{%- endfor %}
  END;
  RETURN NULL;
END $rowtap$;
