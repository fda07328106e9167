SELECT seq, op, ts, stale IS 1, ({{ scanned }}) IS 1{% for column in columns %}, {{ column }}{% endfor %}
FROM {{ changes }}
WHERE seq > {{ after }} AND seq <= {{ through }}
ORDER BY seq
LIMIT {{ limit }}
