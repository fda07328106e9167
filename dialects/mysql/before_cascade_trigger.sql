CREATE TRIGGER {{ name }} BEFORE {{ t.event }} ON {{ t.parent }} FOR EACH ROW
capture: BEGIN
  DECLARE EXIT HANDLER FOR 1205 RESIGNAL;
  {% include "handler.sql" %}
  SET {{ t.note }} = NULL;
  IF NOT @@foreign_key_checks{% if let Some(unmoved) = unmoved %} OR ({{ unmoved }}){% endif %} THEN
    LEAVE capture;
  END IF;
{%- if c.metadata.can_fire_triggers %}
  -- The server fires the triggers of the rows that cascade only if it handles foreign keys itself, and not InnoDB.
  BEGIN
    DECLARE _fires BOOLEAN;
    -- Both variables are deprecated.
    DECLARE CONTINUE HANDLER FOR SQLWARNING BEGIN END;
    SET _fires = @@enable_cascade_triggers AND NOT @@innodb_native_foreign_keys;
    IF _fires THEN
      LEAVE capture;
    END IF;
  END;
{%- endif %}
  -- Never runs. It makes every lock below exclusive. FOR UPDATE itself would fail on a table that the statement uses.
  IF FALSE THEN
  {%- for table in locked %}
    DO (SELECT 1 FROM {{ table }} FOR UPDATE);
  {%- endfor %}
  END IF;
  SET {% for (variable, value) in inputs %}{% if !loop.first %}, {% endif %}{{ variable }} = {{ value }}{% endfor %};
{%- for lock in locks %}
  -- A session that adds a child locks the parent's entry in this index, and not its row.
  SET @_rowtap_locked = ({{ lock }});
{%- endfor %}
{%- for effect in effects %}
  {%- if let Some(log) = effect.log %}
  {%- if let Some(witness) = log.witness %}
  {{ witness.forget() }};
  {%- endif %}
  -- Row by row, since INSERT ... SELECT can hold the AUTO-INC lock until the application's statement ends.
  BEGIN
    {%- for variable in log.variables %}
    DECLARE {{ variable.name }} {{ variable.declared }};
    {%- endfor %}
    DECLARE _rows CURSOR FOR {{ with }}
      SELECT {{ log.values() }}
      FROM {{ effect.rows }}
      LOCK IN SHARE MODE;
    DECLARE EXIT HANDLER FOR NOT FOUND BEGIN END;
    OPEN _rows;
    LOOP
      FETCH _rows INTO {{ log.names() }};
      IF {{ t.note }} IS NULL THEN
        INSERT INTO {{ t.notes }} () VALUES ();
        SET {{ t.note }} = LAST_INSERT_ID();
      END IF;
      {{ log.insert|indent(4) }};
    {%- if let Some(witness) = log.witness %}
      SET {% for (kept, read) in witness.variables %}{% if !loop.first %}, {% endif %}{{ kept }} = {{ read }}{% endfor %};
    {%- endif %}
    END LOOP;
  END;
  {%- else %}
  IF ({{ with }}
      SELECT count(*) FROM {{ effect.rows }}
      LOCK IN SHARE MODE) > 0
  THEN
    INSERT INTO {{ c.changes }} (op, ts) VALUES ('x', UTC_TIMESTAMP(6));
  END IF;
  {%- endif %}
{%- endfor %}
END
