{% for condition in conditions -%}
DELETE FROM {{ changes }} WHERE {{ condition }};
{% endfor %}
