{#- `share` is how much of the change table `rows` covers, in millionths. -#}
SELECT count(*) FILTER (WHERE op <> 'o'), {{ oldest }}, {{ bytes }}, {{ share }}
FROM {{ rows }}
