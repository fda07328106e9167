{# The last column is the share of the backlog that the sample covers, in millionths. Null means all of it. -#}
SELECT sum(op NOT IN ('o', 'v')),
  TIMESTAMPDIFF(MICROSECOND, '1970-01-01', min(ts)),
  (SELECT max(data_length) FROM information_schema.tables WHERE table_schema = database() AND table_name = {{ name }}),
  IF(count(*) < {{ sample }}, NULL,
    1000000 * (max(seq) - min(seq)) DIV ((SELECT max(seq) FROM {{ changes }}) - min(seq)))
FROM (
  SELECT seq, ts, {{ op }} AS op
  FROM {{ backlog }}
  ORDER BY seq
  LIMIT {{ sample }}
) AS oldest
