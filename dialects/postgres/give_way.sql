{#- Ends the reader's session if another session is waiting for one of its table locks. -#}
SELECT pg_terminate_backend({{ reader }})
WHERE EXISTS (
  SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND {{ reader }} = ANY (pg_blocking_pids(pid)))
