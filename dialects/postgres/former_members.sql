{#- A row for each partition or child that logged changes, and no longer has rowtap's triggers. -#}
SELECT 1
FROM unnest(ARRAY[{{ members }}]::oid[]) member
WHERE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = member AND tgname LIKE '\_rowtap\_%')
