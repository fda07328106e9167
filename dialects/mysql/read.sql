SELECT seq, {{ op }}, ts, writer{% for value in values %}, {{ value }}{% endfor %} FROM {{ changes }}
WHERE seq > {{ after }} AND seq <= {{ through }}
ORDER BY seq
