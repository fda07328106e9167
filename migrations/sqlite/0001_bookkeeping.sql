CREATE TABLE _rowtap_captures (
  id INTEGER PRIMARY KEY,
  settings TEXT NOT NULL,
  resends INTEGER NOT NULL DEFAULT 0,
  sound_from INTEGER NOT NULL DEFAULT 0,
  consumed INTEGER NOT NULL DEFAULT 0,
  touched INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE _rowtap_change_tables (
  id INTEGER PRIMARY KEY,
  capture INTEGER NOT NULL,
  shape TEXT NOT NULL,
  UNIQUE (capture, id)
);

CREATE TABLE _rowtap_consumers (
  name TEXT PRIMARY KEY,
  destination TEXT NOT NULL,
  wanted TEXT NOT NULL,
  holder TEXT NOT NULL,
  last_batch INTEGER NOT NULL DEFAULT 0,
  delivered_batch INTEGER NOT NULL DEFAULT 0,
  runs INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE _rowtap_positions (
  consumer TEXT NOT NULL,
  capture INTEGER NOT NULL,
  later INTEGER NOT NULL,
  resends INTEGER NOT NULL DEFAULT 0,
  taken TEXT NOT NULL,
  state TEXT,
  rejected TEXT,
  PRIMARY KEY (consumer, capture),
  UNIQUE (capture, consumer)
);

CREATE TABLE _rowtap_journal (
  consumer TEXT PRIMARY KEY,
  entry TEXT NOT NULL
);

CREATE TABLE _rowtap_runs (
  consumer TEXT NOT NULL,
  number INTEGER NOT NULL,
  run TEXT NOT NULL,
  PRIMARY KEY (consumer, number)
);

CREATE TABLE _rowtap_format (
  version INTEGER PRIMARY KEY,
  last_id INTEGER NOT NULL,
  source_id TEXT NOT NULL,
  grantees TEXT NOT NULL
);

INSERT INTO _rowtap_format (version, last_id, source_id, grantees)
VALUES (1, 0, hex(randomblob(16)), '[]');
