create table t(id int primary key);
create schema other;
--! install t
--! may need install
--! may resend
insert into t values (1);
alter table t set schema other;
insert into other.t values (2);
