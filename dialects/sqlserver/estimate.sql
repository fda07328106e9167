(SELECT SUM(p.rows) FROM sys.partitions AS p WHERE p.object_id = OBJECT_ID({{ name }}) AND p.index_id <= 1)
