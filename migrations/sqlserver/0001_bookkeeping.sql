CREATE SCHEMA rowtap AUTHORIZATION dbo;

CREATE TABLE rowtap.captures (
  id bigint PRIMARY KEY,
  settings nvarchar(max) NOT NULL,
  resends bigint NOT NULL DEFAULT 0,
  sound_from bigint NOT NULL DEFAULT 0,
  consumed bigint NOT NULL DEFAULT 0,
  touched bigint NOT NULL DEFAULT 0
);

CREATE TABLE rowtap.change_tables (
  id bigint PRIMARY KEY,
  capture bigint NOT NULL,
  shape nvarchar(max) NOT NULL,
  -- This differs from the table's id once the database has been rebuilt from a script or a BACPAC.
  born int NULL DEFAULT OBJECT_ID('rowtap.change_tables'),
  UNIQUE (capture, id)
);

CREATE TABLE rowtap.consumers (
  name nvarchar(100) PRIMARY KEY,
  destination nvarchar(max) NOT NULL,
  wanted nvarchar(max) NOT NULL,
  holder nvarchar(max) NOT NULL,
  last_batch bigint NOT NULL DEFAULT 0,
  delivered_batch bigint NOT NULL DEFAULT 0,
  runs bigint NOT NULL DEFAULT 0
);

CREATE TABLE rowtap.positions (
  consumer nvarchar(100) NOT NULL,
  capture bigint NOT NULL,
  later bigint NOT NULL,
  resends bigint NOT NULL DEFAULT 0,
  taken nvarchar(max) NOT NULL,
  state nvarchar(max) NULL,
  rejected nvarchar(max) NULL,
  PRIMARY KEY (consumer, capture),
  UNIQUE (capture, consumer)
);

CREATE TABLE rowtap.journal (
  consumer nvarchar(100) PRIMARY KEY,
  entry nvarchar(max) NOT NULL
);

CREATE TABLE rowtap.runs (
  consumer nvarchar(100) NOT NULL,
  number bigint NOT NULL,
  run nvarchar(max) NOT NULL,
  PRIMARY KEY (consumer, number)
);

CREATE TABLE rowtap.format (
  version bigint PRIMARY KEY,
  last_id bigint NOT NULL,
  source_id nvarchar(max) NOT NULL,
  grantees nvarchar(max) NOT NULL
);

INSERT INTO rowtap.format (version, last_id, source_id, grantees)
VALUES (1, 0, CAST(NEWID() AS nvarchar(36)), '[]');
