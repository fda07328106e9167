{# Rowids may be sparse, but no row is smaller than a few bytes. -#}
SELECT min(
  (SELECT total((SELECT max({{ rowid }}) FROM {{ table }}) - (SELECT min({{ rowid }}) FROM {{ table }}) + 1)),
  (SELECT total(page_count * page_size) / 8 FROM pragma_page_count, pragma_page_size)
)
