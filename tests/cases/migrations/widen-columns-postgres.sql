--! on postgres
create table t(id int primary key, v varchar(3));
--! install t
insert into t values (1, 'abc');
alter table t alter id type bigint, alter v type text;
insert into t values (5000000000, 'much longer now');
