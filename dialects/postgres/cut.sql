{#- For each run of pages: which positions of the cut lie there. In a spill table, the index finds
    the runs that have rows of `newer` transactions. -#}
SELECT {{ of_spill }}, page, z.*
FROM
{%- if let Some(newer) = newer %}
  (SELECT DISTINCT (ctid::text::point)[0]::int8 / {{ pages }} * {{ pages }} AS page FROM {{ table }} WHERE {{ newer }}) p,
{%- else %}
  generate_series(0, pg_relation_size('{{ table }}') / current_setting('block_size')::int - 1, {{ pages }}) page,
{%- endif %}
LATERAL (
  SELECT min(pos) - '0/0' AS lowest, max(pos) - '0/0' AS highest, count(*),
    to_json(array_agg(DISTINCT label) FILTER (WHERE label IS NOT NULL)),
    to_json(array_agg(DISTINCT member::int8) FILTER (WHERE member IS NOT NULL)), bool_or(op = 'u'),
    sum(({{ bytes }})::float8)::int8
  FROM ONLY {{ table }}
  WHERE ctid >= format('(%s,0)', page)::tid AND ctid < format('(%s,0)', page + {{ pages }})::tid AND NOT {{ is_acknowledged }}
  {%- if let Some(snapshot) = snapshot %} AND pg_visible_in_snapshot(tx, {{ snapshot }}){% endif %}
) z
WHERE z.count > 0
