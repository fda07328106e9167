{#- How many of the rows fill a chunk, or null if all fit. A running total of exact sizes is costly, so a
    plain sum of upper bounds is tried first. -#}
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
