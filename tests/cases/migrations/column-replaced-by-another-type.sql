--! on postgres mysql sqlserver
create table t(id int primary key, v int, w int);
insert into t values (1, 5, 5);
--! install t
--! may resend
insert into t values (2, 6, 6);
alter table t drop column v;
alter table t add column v varchar(20);
insert into t(id, v, w) values (3, 'not a number', 7);
--! rowtap install
--! drain
--! first t insert
