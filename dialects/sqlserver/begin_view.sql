-- A snapshot is taken at the first read of a table. If rowtap is not installed, that is the caller's own first read.
SET TRANSACTION ISOLATION LEVEL SNAPSHOT;
BEGIN TRANSACTION;
IF OBJECT_ID(N'rowtap.format') IS NOT NULL SELECT version FROM rowtap.format
