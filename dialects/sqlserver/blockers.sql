SELECT DISTINCT TOP (5) CONCAT(N'session ', x.session_id, N' (login ', x.login_name, N', ', x.program_name, N')')
FROM sys.dm_exec_sessions AS x
{%- if product.is_sql_server() %}
JOIN sys.dm_tran_locks AS l ON l.request_session_id = x.session_id
WHERE x.session_id <> @@SPID AND l.resource_type = N'OBJECT' AND l.resource_database_id = DB_ID()
  AND l.request_status = N'GRANT' AND l.resource_associated_entity_id IN (
    SELECT OBJECT_ID(QUOTENAME(w.schema_name) + N'.' + QUOTENAME(w.table_name))
    FROM (VALUES {{ names }}) AS w (schema_name, table_name))
{%- else %}
WHERE x.session_id <> @@SPID AND x.open_transaction_count > 0 AND x.database_id = DB_ID()
{%- endif %}
