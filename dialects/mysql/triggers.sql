{# Lists the application's triggers too, since their place in the firing order matters. -#}
SELECT trigger_name, event_object_table, concat(action_timing, event_manipulation), created, definer,
  locate('_rowtap_anchor_', action_statement) > 0
FROM information_schema.triggers
WHERE event_object_schema = database()
  AND {{ filter }}
ORDER BY action_order
