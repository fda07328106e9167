SELECT min(ts), total(op <> 'o'), total({{ bytes }})
FROM {{ changes }}
WHERE seq >= {{ first }} AND seq < {{ first }} + {{ sample }}
