CREATE SCHEMA rowtap;

COMMENT ON SCHEMA rowtap IS 'Change capture. Remove it with: rowtap uninstall --all';

CREATE TABLE rowtap.captures (
  id bigint PRIMARY KEY,
  settings text NOT NULL,
  resends bigint NOT NULL DEFAULT 0,
  sound_from bigint NOT NULL DEFAULT 0,
  consumed bigint NOT NULL DEFAULT 0,
  touched bigint NOT NULL DEFAULT 0
);

CREATE TABLE rowtap.change_tables (
  id bigint PRIMARY KEY,
  capture bigint NOT NULL,
  shape text NOT NULL,
  -- The row is never updated, so this differs from its xmin only after a restore from a dump.
  born xid8 NOT NULL DEFAULT pg_current_xact_id(),
  UNIQUE (capture, id)
);

CREATE TABLE rowtap.consumers (
  name text PRIMARY KEY,
  destination text NOT NULL,
  wanted text NOT NULL,
  holder text NOT NULL,
  last_batch bigint NOT NULL DEFAULT 0,
  delivered_batch bigint NOT NULL DEFAULT 0,
  runs bigint NOT NULL DEFAULT 0
);

CREATE TABLE rowtap.positions (
  consumer text NOT NULL,
  capture bigint NOT NULL,
  later bigint NOT NULL,
  resends bigint NOT NULL DEFAULT 0,
  taken text NOT NULL,
  state text,
  rejected text,
  PRIMARY KEY (consumer, capture),
  UNIQUE (capture, consumer)
);

CREATE TABLE rowtap.journal (
  consumer text PRIMARY KEY,
  entry text NOT NULL
);

CREATE TABLE rowtap.runs (
  consumer text NOT NULL,
  number bigint NOT NULL,
  run text NOT NULL,
  PRIMARY KEY (consumer, number)
);

CREATE TABLE rowtap.format (
  version bigint PRIMARY KEY,
  last_id bigint NOT NULL,
  source_id text NOT NULL,
  grantees text NOT NULL
);

INSERT INTO rowtap.format (version, last_id, source_id, grantees)
VALUES (1, 0, gen_random_uuid(), '[]');
