{# Each condition names one range of pages, and gets a SELECT of its own so that Postgres reads just that range. -#}
{% for condition in conditions -%}
{% if !loop.first %}
UNION ALL
{% endif -%}
SELECT {{ values }} FROM {{ changes }} WHERE {{ condition }} AND {{ filter }}
{%- endfor %}
