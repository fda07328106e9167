{#- A switch is set while its sequence has a last value. Only the switches that must change are written. -#}
SELECT setval(switch, 1, spills)
FROM (VALUES {{ settings }}) wanted (switch, spills)
WHERE (pg_sequence_last_value(switch) IS NULL) = spills
