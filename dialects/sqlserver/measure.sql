SELECT COUNT_BIG(CASE WHEN op <> 'o' THEN 1 END), DATEDIFF_BIG(MICROSECOND, CAST('1970-01-01' AS datetime2), MIN(ts)),
{%- if product.is_sql_server() %}
  (SELECT SUM(u.total_pages) * 8192 FROM sys.partitions AS p
    JOIN sys.allocation_units AS u ON u.container_id = p.partition_id WHERE p.object_id = OBJECT_ID(N'{{ changes }}'))
{%- else %} 0{% endif %}
FROM {{ rows }}
