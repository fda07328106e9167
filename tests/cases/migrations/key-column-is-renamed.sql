--! beyond Babelfish
create table t(id int primary key, v int);
insert into t values (1, 0);
--! install t
--! may resend
insert into t values (2, 0);
alter table t rename column id to code;
update t set v = 1;
--! rowtap install
--! drain
--! first t insert
