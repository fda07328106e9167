-- Each statement draws one number, from which its rows are numbered. An IDENTITY would change @@IDENTITY.
CREATE SEQUENCE {{ pieces.sequence }} AS bigint START WITH {{ STRIDE }} INCREMENT BY {{ STRIDE }}{% if pieces.product.is_sql_server() %} CACHE 1000{% endif %};

CREATE TABLE {{ pieces.changes }} (
  pos bigint NOT NULL PRIMARY KEY CLUSTERED, ts datetime2(6) NOT NULL, writer int NULL, op char(1) NOT NULL,
  stale bit NULL, whole bit NULL
{%- for column in pieces.columns %},
  {{ column.name }} {{ column.storage }} NULL
{%- endfor %}
);

-- A drain can skip locked rows, but not a locked table.
ALTER TABLE {{ pieces.changes }} SET (LOCK_ESCALATION = DISABLE);
{%- if pieces.product.is_sql_server() %}

GRANT INSERT ON {{ pieces.changes }} TO rowtap;

GRANT UPDATE ON {{ pieces.sequence }} TO rowtap;
{%- endif %}
