{#- For each run of pages: which positions of the cut lie there. -#}
SELECT page, z.*
FROM generate_series(0, pg_relation_size('{{ changes }}') / current_setting('block_size')::int - 1, {{ pages }}) page,
LATERAL (
  SELECT min(pos) - '0/0' AS lowest, max(pos) - '0/0' AS highest, count(*),
    to_json(array_agg(DISTINCT label) FILTER (WHERE label IS NOT NULL)),
    to_json(array_agg(DISTINCT member::int8) FILTER (WHERE member IS NOT NULL))
  FROM {{ changes }}
  WHERE ctid >= format('(%s,0)', page)::tid AND ctid < format('(%s,0)', page + {{ pages }})::tid AND NOT {{ had }}
  {%- if let Some(snapshot) = snapshot %} AND pg_visible_in_snapshot(tx, {{ snapshot }}){% endif %}
) z
WHERE z.count > 0
