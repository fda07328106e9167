DELETE {{ changes }}
FROM JSON_TABLE('[{{ ids|join(", ") }}]', '$[*]' COLUMNS (id BIGINT UNSIGNED PATH '$')) AS ids
STRAIGHT_JOIN {{ changes }} FORCE INDEX (PRIMARY) ON seq = ids.id
