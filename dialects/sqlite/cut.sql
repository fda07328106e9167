SELECT
  (SELECT min(seq) FROM {{ changes }} WHERE seq > {{ after }}),
  (SELECT max(seq) FROM {{ changes }} WHERE seq > {{ after }})
