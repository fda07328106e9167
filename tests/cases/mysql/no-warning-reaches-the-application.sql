create table t(id int primary key, v int);
--! install t
--! may need install
--! may resend
alter table t drop v;
insert into t values (1);
select @@warning_count;
--! returned 0
