create table t(id int primary key, v int);
insert into t values (1, 0);
--! install t
--! may resend
insert into t values (2, 0);
drop table t;
create table t(code varchar(5) primary key, w int);
insert into t values ('a', 1);
--! rowtap install
--! drain
--! first t insert
