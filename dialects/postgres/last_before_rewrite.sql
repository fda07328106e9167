{#- The position of the last change that names a file which no table has any more. -#}
SELECT max(last) - '0/0'
FROM (SELECT file, max(pos) AS last FROM {{ changes }} WHERE {{ in_cut }} GROUP BY file) logged
WHERE file IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE relfilenode = file)
