WITH RECURSIVE wanted AS (
  SELECT c.*, n.nspname
  FROM (VALUES {{ names }}) w (nspname, relname)
  JOIN pg_namespace n ON n.nspname = w.nspname::name
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = w.relname::name
  WHERE c.relkind IN ('r', 'p')
), family (root, oid) AS (
  SELECT oid, oid FROM wanted
  UNION
  SELECT f.root, i.inhrelid FROM family f JOIN pg_inherits i ON i.inhparent = f.oid AND NOT i.inhdetachpending
), members AS (
  SELECT f.root, json_agg(json_build_object(
    'oid', c.oid::int8, 'name', json_build_object('schema', n.nspname, 'name', c.relname),
    'kind', c.relkind, 'unlogged', c.relpersistence = 'u', 'file', c.relfilenode::int8
  ) ORDER BY c.oid <> f.root, n.nspname, c.relname) AS members
  FROM family f JOIN pg_class c ON c.oid = f.oid JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE c.relpersistence <> 't'
  GROUP BY f.root
), attributes AS (
  SELECT a.* FROM wanted w JOIN pg_attribute a ON a.attrelid = w.oid WHERE a.attnum > 0 AND NOT a.attisdropped
), storage AS MATERIALIZED (
  SELECT u.atttypid, s.*
  FROM (SELECT DISTINCT atttypid FROM attributes) u,
  LATERAL ({% let type_id = "u.atttypid" %}{% include "storage.sql" %}) s
), columns AS (
  SELECT a.attrelid, json_agg(json_build_object(
    'id', a.attnum, 'name', a.attname, 'declared', format_type(a.atttypid, a.atttypmod),
    'virtual', a.attgenerated = 'v', 'filled', a.atthasmissing,
    'storage', json_build_object('type', s.type, 'conversion', s.conversion, 'type_id', a.atttypid::int8,
      'collation', CASE WHEN a.attcollation NOT IN (0, 100) THEN a.attcollation::regcollation::text END)
  ) ORDER BY a.attnum) AS columns
  FROM attributes a JOIN storage s USING (atttypid)
  GROUP BY a.attrelid
), user_types (root, oid) AS (
  SELECT attrelid, atttypid FROM attributes WHERE atttypid >= 16384
  UNION
  SELECT u.root, part.oid
  FROM user_types u JOIN pg_type t ON t.oid = u.oid,
  LATERAL (
    SELECT t.typbasetype UNION ALL SELECT t.typelem
    UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid
  ) part (oid)
  WHERE part.oid >= 16384
), type_fingerprints AS (
  {#- Renaming a label or changing a composite type changes values without writing a row. #}
  SELECT u.root, json_object_agg(f.name, f.value) AS fingerprint
  FROM user_types u JOIN pg_type t ON t.oid = u.oid,
  LATERAL (
    SELECT 'label ' || oid, CASE getdatabaseencoding()
      WHEN 'SQL_ASCII' THEN encode(convert_to(enumlabel, 'SQL_ASCII'), 'escape') ELSE enumlabel::text END
    FROM pg_enum WHERE enumtypid = t.oid
    UNION ALL
    SELECT 'type ' || t.oid, string_agg(attnum || ':' || atttypid, ' ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = t.typrelid HAVING count(*) > 0
  ) f (name, value)
  GROUP BY u.root
)
SELECT json_build_object(
  'members', m.members,
  'columns', coalesce(c.columns, '[]'),
  'type_fingerprint', coalesce(f.fingerprint, '{}'),
  'has_parent', EXISTS (SELECT FROM pg_inherits WHERE inhrelid = w.oid),
  'filtered', row_security_active(w.oid),
  'keys', (
    SELECT coalesce(json_agg(key ORDER BY i.indisprimary DESC, i.indexrelid), '[]')
    FROM pg_index i, LATERAL (
      SELECT json_build_object(
        'columns', json_agg(a.attname ORDER BY k.n), 'primary', i.indisprimary, 'not_null', bool_and(a.attnotnull),
        'immediate', i.indimmediate,
        'walkable', i.indimmediate AND bool_and(k.option = 0 AND k.coll = a.attcollation AND o.opcdefault))
      FROM unnest(i.indkey::int2[], i.indoption::int2[], i.indcollation::oid[], i.indclass::oid[])
        WITH ORDINALITY k (attnum, option, coll, class, n)
      JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
      JOIN pg_opclass o ON o.oid = k.class
    ) k (key)
    WHERE i.indrelid = w.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL))
FROM wanted w
JOIN members m ON m.root = w.oid
LEFT JOIN columns c ON c.attrelid = w.oid
LEFT JOIN type_fingerprints f ON f.root = w.oid
