{# The planner scales its statistics to the table's present size, and adds up partitions. -#}
EXPLAIN (FORMAT JSON) SELECT FROM {{ table }}
