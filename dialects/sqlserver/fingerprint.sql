SELECT CAST(SERVERPROPERTY('ServerName') AS nvarchar(128)), database_id, CONVERT(nvarchar(30), create_date, 126)
FROM sys.databases
WHERE name = DB_NAME()
