create table t(id int primary key);
--! install t
--! may need install
--! may resend
alter table t disable trigger all;
insert into t values (1);
