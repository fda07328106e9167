PRAGMA synchronous = FULL;

-- The first read fails if the file is not a database.
SELECT 1 FROM sqlite_master LIMIT 0
