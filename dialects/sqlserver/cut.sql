{#- Runs of committed statements, each with its number of rows. The ceiling is fixed first: a statement below it
    may have waited for an earlier statement, and the scan must then find the earlier statement committed too. -#}
DECLARE @ceiling bigint;
SET @ceiling = {% if let Some(ceiling) = ceiling %}{{ ceiling }}{% else %}(SELECT MAX(pos) FROM {{ changes }}{{ hint }}){% endif %};
SELECT MIN(number), MAX(last_pos), SUM(row_count)
FROM (
  SELECT pos / {{ STRIDE }} AS number, MAX(pos) AS last_pos, COUNT_BIG(*) AS row_count,
    pos / {{ STRIDE }} - ROW_NUMBER() OVER (ORDER BY pos / {{ STRIDE }}) AS run
  FROM {{ changes }}{{ hint }}
  WHERE pos <= @ceiling - @ceiling % {{ STRIDE }} + {{ STRIDE - 1 }}
  GROUP BY pos / {{ STRIDE }}
) AS statements
GROUP BY run
OPTION (MAXDOP 1)
