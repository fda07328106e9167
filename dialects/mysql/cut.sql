{# Returns a row unless the next ids rise by even steps. -#}
SELECT 1
FROM ({{ ids }}) AS ids
WHERE (seq - {{ first }}) % {{ step }} > 0
LIMIT 1
