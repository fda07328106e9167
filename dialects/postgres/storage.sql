{#- How a change table holds a value of the type `type_id`. Built-in types are kept as they are. Other types become
    text, since a column of such a type would keep the application from altering or dropping it. -#}
WITH RECURSIVE base (oid, is_array, is_direct, depth) AS (
      SELECT {{ type_id }}, false, true, 0
      UNION ALL
      SELECT CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.typelem END,
        b.is_array OR t.typtype <> 'd', false, b.depth + 1
      FROM base b JOIN pg_type t ON t.oid = b.oid
      WHERE t.typtype = 'd' OR (t.typinput = 'array_in'::regproc AND NOT b.is_array)
    ), leaf AS (
      SELECT b.*, t.typtype, t.typdelim, t.typname, CASE WHEN b.is_array THEN '[]' ELSE '' END AS brackets,
        b.oid < 10000 AND t.typtype IN ('b', 'r', 'm') AND t.typinput <> 'array_in'::regproc
          AND t.typname !~ '^(reg|pg_|aclitem$|gtsvector$)' AS is_built_in
      FROM base b LEFT JOIN pg_type t ON t.oid = b.oid
      ORDER BY b.depth DESC LIMIT 1
    )
    SELECT
      CASE WHEN NOT is_built_in IS TRUE THEN 'text' || CASE WHEN typdelim = ',' THEN brackets ELSE '' END
        WHEN typname = 'money' THEN 'numeric' || brackets
        ELSE typname || brackets END AS type,
      CASE WHEN is_built_in AND typname = 'money' THEN '%s::pg_catalog.numeric' || brackets
        WHEN is_built_in THEN NULL
        WHEN typtype = 'e' AND is_direct THEN 'pg_catalog.textin(pg_catalog.enum_out(%s))'
        WHEN is_array AND typdelim = ',' THEN 'rowtap.text_form(%s)::pg_catalog.text[]'
        ELSE 'rowtap.text_form(%s)' END AS conversion
    FROM leaf
