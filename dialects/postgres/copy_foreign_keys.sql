SELECT k.conname, k.condeferrable::int, tn.nspname, t.relname, ta.attname, pn.nspname, p.relname, pa.attname
FROM pg_constraint k
CROSS JOIN unnest(k.conkey, k.confkey) pair (own, parent)
JOIN pg_class t ON t.oid = k.conrelid
JOIN pg_namespace tn ON tn.oid = t.relnamespace
JOIN pg_attribute ta ON ta.attrelid = t.oid AND ta.attnum = pair.own
JOIN pg_class p ON p.oid = k.confrelid
JOIN pg_namespace pn ON pn.oid = p.relnamespace
JOIN pg_attribute pa ON pa.attrelid = p.oid AND pa.attnum = pair.parent
WHERE k.contype = 'f' AND k.conparentid = 0
ORDER BY k.oid
