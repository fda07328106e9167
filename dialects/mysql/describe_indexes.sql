SELECT table_name, index_name, non_unique = 0, column_name, sub_part IS NOT NULL,
  index_type = 'BTREE' AND collation = 'A',
  index_type = 'BTREE' AND {{ usable }}
FROM information_schema.statistics
WHERE table_schema = database()
  AND {{ filter }}
ORDER BY index_name, seq_in_index
