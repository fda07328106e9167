SELECT avg(bytes) DIV 1
FROM (
  (SELECT seq, {{ bytes }} AS bytes FROM {{ changes }} ORDER BY seq LIMIT {{ sample }})
  UNION
  (SELECT seq, {{ bytes }} AS bytes FROM {{ changes }} ORDER BY seq DESC LIMIT {{ sample }})
) AS ends
