-- Tries the triggers on an empty table of the same columns, and rolls the trial back.
DO $rowtap$
#variable_conflict use_column
BEGIN
  CREATE TABLE rowtap.trial AS SELECT (NULL::{{ pieces.table }}).* WITH NO DATA;
  ALTER TABLE rowtap.trial REPLICA IDENTITY FULL;
{%- for trigger in triggers %}
  {{ trigger|indent(2) }};
{%- endfor %}
  INSERT INTO rowtap.trial SELECT (NULL::rowtap.trial).*;
  UPDATE rowtap.trial SET {{ column }} = {{ column }};
  DELETE FROM rowtap.trial;
  TRUNCATE rowtap.trial;
  RAISE SQLSTATE 'RT000';
EXCEPTION
  WHEN SQLSTATE 'RT000' THEN NULL;
  WHEN lock_not_available OR deadlock_detected THEN RAISE;
  WHEN OTHERS THEN
    RAISE 'the triggers for % failed a trial, and would fail the application''s writes: %; mend that, and install again',
      {{ pieces.table_literal }}, SQLERRM;
END $rowtap$;
