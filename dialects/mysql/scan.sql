SELECT {{ values }} FROM {{ table }} AS t
{%- if let Some(after) = after %}
WHERE {{ after }}
{%- endif %}
{%- if let Some((order, limit)) = chunk %}
ORDER BY {{ order }}
LIMIT {{ limit }}
{%- endif %}
