SELECT {{ first_locator }}, {{ columns }}
FROM {{ table }}
{%- if let Some(cursor) = cursor %}
WHERE ({{ order }}) > ({{ cursor }})
{%- endif %}
ORDER BY {{ order }}
LIMIT {{ limit }}
