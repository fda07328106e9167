-- A trigger that names a column or a table which no longer exists fails every write. So when DDL drops or renames one,
-- this guard empties rowtap's triggers in the same transaction, and `rowtap install` then makes them again. It does the
-- same when a column gets a new type, unless the trigger's text lists that type as one that the change table holds.
CREATE TRIGGER _rowtap_guard ON DATABASE FOR ALTER_TABLE, RENAME, ALTER_SCHEMA AS
BEGIN
  SET NOCOUNT ON;
  SET ROWCOUNT 0;
  SET ANSI_PADDING, ANSI_WARNINGS, ARITHABORT, CONCAT_NULL_YIELDS_NULL ON;
  SET NUMERIC_ROUNDABORT OFF;
  DECLARE @event xml = EVENTDATA(), @kind sysname, @table int, @done int = -2147483648, @statement nvarchar(max);
  DECLARE @columns TABLE (name nvarchar(128) COLLATE CATALOG_DEFAULT NOT NULL);

  SET @kind = @event.value('(/EVENT_INSTANCE/EventType)[1]', 'sysname');
  SET @table = OBJECT_ID(QUOTENAME(@event.value('(/EVENT_INSTANCE/SchemaName)[1]', 'sysname')) + N'.' + QUOTENAME(
    CASE WHEN @kind = N'RENAME' THEN @event.value('(/EVENT_INSTANCE/TargetObjectName)[1]', 'sysname')
    ELSE @event.value('(/EVENT_INSTANCE/ObjectName)[1]', 'sysname') END));
  INSERT INTO @columns (name)
  SELECT c.n.value('.', 'sysname') FROM @event.nodes('/EVENT_INSTANCE/AlterTableActionList/Drop/Columns/Name') AS c (n)
  UNION ALL
  SELECT c.n.value('.', 'sysname') FROM @event.nodes('/EVENT_INSTANCE/AlterTableActionList/Alter/Columns/Name') AS c (n)
  UNION ALL
  SELECT c.n.value('.', 'sysname') FROM @event.nodes('/EVENT_INSTANCE[ObjectType="COLUMN"]/ObjectName') AS c (n);
  IF @kind = N'ALTER_TABLE' AND NOT EXISTS (SELECT 1 FROM @columns) RETURN;

  WHILE 1 = 1
  BEGIN
    SET @statement = NULL;
    SELECT TOP (1) @done = g.object_id, @statement = FORMATMESSAGE(N'ALTER TRIGGER %s ON %s AFTER INSERT AS RETURN;',
      QUOTENAME(s.name) + N'.' + QUOTENAME(g.name), QUOTENAME(s.name) + N'.' + QUOTENAME(t.name))
    FROM sys.triggers AS g
    JOIN sys.tables AS t ON t.object_id = g.parent_id
    JOIN sys.schemas AS s ON s.schema_id = t.schema_id
    JOIN sys.sql_modules AS m ON m.object_id = g.object_id
    WHERE g.object_id > @done AND g.name LIKE N'[_]rowtap[_]%' AND (@kind <> N'ALTER_TABLE' OR t.object_id = @table)
      AND CHARINDEX(N'rowtap.changes_', m.definition) > 0
      AND (CHARINDEX(N' ON ' + QUOTENAME(s.name, '"') + N'.' + QUOTENAME(t.name, '"') COLLATE CATALOG_DEFAULT,
          m.definition COLLATE CATALOG_DEFAULT) = 0
        OR t.object_id = @table AND EXISTS (
          SELECT 1 FROM @columns AS c
          WHERE (CHARINDEX(N'r.' + QUOTENAME(c.name, '"'), m.definition COLLATE CATALOG_DEFAULT) > 0
              OR CHARINDEX(N't.' + QUOTENAME(c.name, '"'), m.definition COLLATE CATALOG_DEFAULT) > 0)
            AND NOT EXISTS (
              SELECT 1 FROM sys.columns AS k
              WHERE @kind = N'ALTER_TABLE' AND k.object_id = @table AND k.name COLLATE CATALOG_DEFAULT = c.name
                AND CHARINDEX(CONCAT(N'<', k.column_id, N' as ', TYPE_NAME(k.user_type_id), N'>') COLLATE CATALOG_DEFAULT,
                  m.definition COLLATE CATALOG_DEFAULT) > 0)))
    ORDER BY g.object_id;
    IF @statement IS NULL BREAK;
    EXECUTE (@statement);
  END;
END
