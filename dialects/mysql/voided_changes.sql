SELECT 1
FROM {{ changes }}
WHERE seq > {{ after }}
  AND cascade_id IN (SELECT id FROM {{ notes }})
LIMIT 1
