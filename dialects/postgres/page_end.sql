{#- The position of the last change that fits one read. Rows are sized one by one, only until one does not fit. -#}
SELECT previous - '0/0'
FROM (
  SELECT lag(pos) OVER so_far AS previous, count(*) OVER so_far AS rows, sum({{ size }}) OVER so_far AS bytes
  FROM ({{ changes }} ORDER BY pos LIMIT {{ rows + 1 }}) changes
  WINDOW so_far AS (ORDER BY pos ROWS UNBOUNDED PRECEDING)
) running
WHERE rows > {{ at_least }} AND (rows > {{ rows }} OR bytes > {{ bytes }})
LIMIT 1
