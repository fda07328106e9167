-- If a column has gone, or its value does not fit, the write goes on and the table is sent again.
  DECLARE EXIT HANDLER FOR SQLEXCEPTION, SQLWARNING
  BEGIN
    DECLARE EXIT HANDLER FOR 1146 BEGIN END;
    {%- include "use_anchor.sql" %}
    INSERT INTO {{ c.changes }} (op, ts) VALUES ('x', UTC_TIMESTAMP(6));
  END;
