{#- How many of the rows fill a chunk, or null if all fit. Adding up sizes row by row is dear, so a plain sum comes first. -#}
SELECT CASE WHEN (SELECT sum(({{ size.at_most }})::float8) FROM ({{ rows }}) r) > {{ bytes }} THEN (
  SELECT rows
  FROM (
    SELECT count(*) OVER so_far AS rows, sum({{ size.exact }}) OVER so_far AS bytes
    FROM ({{ rows }}) r
    WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
  ) running
  WHERE bytes > {{ bytes }}
  LIMIT 1)
END
