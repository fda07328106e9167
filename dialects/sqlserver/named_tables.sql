(VALUES {{ names }}) AS w (schema_name, table_name)
JOIN sys.schemas AS s ON s.name = w.schema_name COLLATE DATABASE_DEFAULT
JOIN sys.tables AS t ON t.schema_id = s.schema_id AND t.name = w.table_name COLLATE DATABASE_DEFAULT
