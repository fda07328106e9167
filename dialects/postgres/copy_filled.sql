{#- The columns that the server fills, each with 1 if it is generated and 0 if it is an identity column. -#}
SELECT attname, (attgenerated <> '')::int
FROM pg_attribute
WHERE attrelid = {{ table }}::regclass AND (attgenerated <> '' OR attidentity <> '')
