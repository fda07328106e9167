SELECT id
FROM {{ notes }}
WHERE id NOT IN (SELECT cascade_id FROM {{ changes }} WHERE cascade_id IS NOT NULL)
LIMIT {{ limit }}
