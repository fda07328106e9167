{#- A renewal is one message, so a pooler runs all of it in one session, whose session-level lock covers the gap
    between the two transactions. Keepalives let the server release the lock of a drain whose machine has gone. -#}
{% if let Some(settings) = renewing -%}
SELECT pg_advisory_lock({{ key }});
COMMIT AND CHAIN;
{{ settings }}
{% endif -%}
SET LOCAL lock_timeout = '1s';
SET LOCAL tcp_keepalives_idle = 30;
SET LOCAL tcp_keepalives_interval = 10;
SET LOCAL tcp_keepalives_count = 3;
SELECT pg_advisory_xact_lock({{ key }});
{% if renewing.is_some() -%}
SELECT pg_advisory_unlock({{ key }});
{% endif -%}
