SELECT {{ values }} FROM {{ table }} r
{%- if let Some(after) = after %}
WHERE {{ after }}
{%- endif %}
{%- if let Some((order, offset, limit)) = chunk %}
ORDER BY {{ order }}
OFFSET {{ offset }} LIMIT {{ limit }}
{%- endif %}
