create table t(id int primary key, v varchar(3), n smallint, d decimal(5, 2));
--! install t
--! rescaled
insert into t values (1, 'abc', 1, 1.5);
alter table t alter column v nvarchar(30);
alter table t alter column n bigint;
alter table t alter column d decimal(12, 4);
insert into t values (2, N'much longer now', 5000000000, 1234567.8912);
--! drain
--! sent t insert insert
