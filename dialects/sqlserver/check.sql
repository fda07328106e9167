{#- Each row is a finding: 1 for a refusal or 0 for a risk, and then its message. -#}
SELECT 1, N'the database is read-only, as a secondary replica is; install on the primary'
WHERE CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)) <> N'READ_WRITE'
UNION ALL
SELECT 1, CONCAT(N'user "', USER_NAME(), N'" does not control this database; install as a member of db_owner')
WHERE HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), N'DATABASE', N'CONTROL') = 0
UNION ALL
SELECT 1, N'a schema or user named "rowtap" exists that rowtap did not make; rename or drop it'
WHERE OBJECT_ID(N'rowtap.format') IS NULL AND (SCHEMA_ID(N'rowtap') IS NOT NULL OR USER_ID(N'rowtap') IS NOT NULL)
UNION ALL
SELECT 1, N'the server option "nested triggers" is off, so the writes of the application''s triggers would not be captured; run `sp_configure ''nested triggers'', 1`'
FROM sys.configurations WHERE name = N'nested triggers' AND CAST(value_in_use AS int) = 0
UNION ALL
SELECT 0, N'rowtap''s DDL trigger keeps memory-optimized tables from being altered; disable the trigger "_rowtap_guard" while you alter one'
WHERE EXISTS (SELECT 1 FROM sys.tables WHERE is_memory_optimized = 1)
