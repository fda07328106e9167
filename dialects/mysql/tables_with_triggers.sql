SELECT event_object_table
FROM information_schema.triggers
WHERE event_object_schema = database()
  AND {{ filter }}
