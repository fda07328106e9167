BEFORE {{ event }} ON {{ parent }} FOR EACH ROW PRECEDES {{ first }}
locking: BEGIN
  -- Logs nothing. It locks the rows of a cascade in InnoDB's own order, before rowtap's other triggers read them.
  DECLARE EXIT HANDLER FOR 1205 RESIGNAL;
  DECLARE EXIT HANDLER FOR SQLEXCEPTION, SQLWARNING BEGIN END;
  IF NOT @@foreign_key_checks THEN
    LEAVE locking;
  END IF;
  -- Never runs. It makes these locks exclusive. FOR UPDATE itself would fail on a table that the statement uses.
  IF FALSE THEN
{%- for table in tables %}
    DO (SELECT 1 FROM {{ table }} FOR UPDATE);
{%- endfor %}
  END IF;
{%- for (unchanged, query) in queries %}
{%- if let Some(unchanged) = unchanged %}
  IF NOT ({{ unchanged }}) THEN
    SET @_rowtap_locked = {{ query }};
  END IF;
{%- else %}
  SET @_rowtap_locked = {{ query }};
{%- endif %}
{%- endfor %}
END
