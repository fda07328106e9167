SELECT name, origin = 'pk' AS is_primary
FROM pragma_index_list(?1, 'main')
WHERE "unique"
ORDER BY is_primary DESC, name
